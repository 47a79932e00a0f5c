"""Pictures of a posterior, drawn with Matplotlib."""

from conjugo.pictures.kinds import plot
