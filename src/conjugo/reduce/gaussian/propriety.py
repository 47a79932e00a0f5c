"""Improper priors on the scale of group effects that the data cannot make proper."""

from collections.abc import Sequence

from conjugo import ir
from conjugo.distributions import HalfFlat
from conjugo.distributions.objective import PowerLaw
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.model import Parameter
from conjugo.model.draft import Draft
from conjugo.reduce.gaussian.design import scale_of
from conjugo.reduce.gaussian.latents import Latents
from conjugo.reduce.gaussian.selection import GaussianBlock


def _exponent(parameter: Parameter) -> float | None:
    """The e of a scalar's prior x**e."""
    prior = parameter.distribution
    if parameter.symbol.size != 1 or type(prior) not in (HalfFlat, PowerLaw):
        return None
    return 0.0 if type(prior) is HalfFlat else prior.terms["exponent"].literal


def check_group_scales(
    block: GaussianBlock, latents: Latents, means: Sequence[Expr], structure: Draft
) -> None:
    """As effects shrink to nothing the likelihood tends to a positive constant (Gelman 2006, section 2.2).

    The prior of their scale must therefore have finite mass at that end.
    """
    inside = {*block.parameters, *block.observations}
    noises = [scale_of(one) for one in block.observations]
    used = ir.variables_in(means)
    for name in sorted(name for name in used if name in structure.parameters):
        parameter = structure.parameters[name]
        if (exponent := _exponent(parameter)) is None or any(name in sd.variables for sd in noises):
            continue
        if not inside.issuperset(structure.children(name)):
            continue
        powers = set().union(*(latents.scale_degree(mean, name) for mean in means)) - {0}
        if len(powers) == 1 and (power := powers.pop()) and power * (exponent + 1) <= 0:
            raise ConjugoError(
                f"The posterior of {name} is improper: its prior {parameter.distribution!r} has infinite "
                "mass where the effects that it scales vanish, and no data can rule that out. Give it a "
                "proper prior, such as a HalfNormal on their sd."
            )
