"""Models whose rows do not reduce. Each worker keeps its rows, and the driver sums what they compute."""

from conjugo.cluster.density.objective import RowObjective
from conjugo.cluster.density.sampling import sample_rows
