"""What an observation is to its user: one response, several that share a distribution, or none."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from conjugo import ir
from conjugo.distributions import Distribution, MultivariateNormal, Normal, StudentT
from conjugo.distributions.conditions import columns

if TYPE_CHECKING:
    from conjugo.model.structure import Observation

MEASURED = "_measured({})"  # the observation of a predictor that is measured with error
LATENT = "_latent({})"  # the parameter that has such a predictor's value in each row where it is unknown
TRUE = "_true({})"  # the derived quantity that has a predictor's true value in each row


def is_measurement(name: str) -> bool:
    return name.startswith(MEASURED.partition("{")[0])


def is_latent(name: str) -> bool:
    return name.startswith(LATENT.partition("{")[0])


def joint_name(names: Sequence[str]) -> str:
    """Of the observation whose columns are the inputs with these names."""
    return f"mvbind({', '.join(names)})"


def joined_names(term: "Observation") -> list[str]:
    """Those that it is the `joint_name` of, if any."""
    parts = columns(term.value) if term.value.op == "concatenate" else []
    names = [str(part.attr.name) for part in parts if part.op == "data"]
    return names if term.name == joint_name(names) else []


def _marginals(joint: Distribution) -> list[Distribution]:
    *df, location, matrix = joint.terms.values()
    if isinstance(joint, MultivariateNormal):
        pairs = zip(columns(location), columns(ir.sqrt(ir.square(matrix).sum(-1))), strict=True)
        return [Normal.unchecked(mean=mean, sd=sd) for mean, sd in pairs]
    pairs = zip(columns(location), columns(ir.sqrt(ir.diagonal(matrix))), strict=True)
    return [StudentT.unchecked(df=df[0], loc=centre, scale=scale) for centre, scale in pairs]


def split(term: "Observation", names: Sequence[str]) -> list["Observation"]:
    """Each column of a joint observation, with its marginal distribution."""
    parts = zip(names, _marginals(term.distribution), columns(term.value), strict=True)
    return [
        replace(term, name=name, distribution=own, value=value, dims=(None,)) for name, own, value in parts
    ]


def responses_in(term: "Observation") -> list["Observation"]:
    if is_measurement(term.name):
        return []
    return split(term, names) if (names := joined_names(term)) else [term]
