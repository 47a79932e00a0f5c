"""Maximising a function from its values and gradients, and saying what kind of maximum was found."""

from conjugo.numerics.optimiser.arrow import Arrow, Hessian, Pattern, positive_inverse
from conjugo.numerics.optimiser.ascent import Ascent, Function, Point
from conjugo.numerics.optimiser.maximising import Optimum, ascend, maximise, maximise_rest, unbounded
from conjugo.numerics.optimiser.spread import Spread
