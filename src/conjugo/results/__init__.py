"""What a fit gives back: marginals, summaries, diagnostics, predictions and files."""

from conjugo.results.diagnostics import Diagnostics
from conjugo.results.marginal import Marginal
from conjugo.results.posterior import Posterior, Sample
