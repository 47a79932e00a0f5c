"""Plots of a posterior, drawn with Matplotlib."""

from conjugo.plots.kinds import plot
