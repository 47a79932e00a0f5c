"""Maximising a function from its values and gradients, and saying what kind of maximum was found."""

from conjugo.engines.optimiser.arrow import Arrow, Hessian, Pattern
from conjugo.engines.optimiser.maximising import Summit, maximise, unbounded
from conjugo.engines.optimiser.spread import Spread
from conjugo.engines.optimiser.surface import Function
