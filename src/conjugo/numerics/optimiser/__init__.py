"""Maximising a function from its values and gradients, and saying what kind of maximum was found."""

from conjugo.numerics.optimiser.arrow import Arrow, Hessian, Pattern, positive_inverse
from conjugo.numerics.optimiser.maximising import Summit, ascend, maximise, unbounded
from conjugo.numerics.optimiser.spread import Spread
from conjugo.numerics.optimiser.surface import Function, Point, Surface
