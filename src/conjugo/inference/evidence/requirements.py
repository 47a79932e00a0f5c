"""What a model must satisfy to have an evidence."""

from conjugo import ir
from conjugo.distributions.finite import Anywhere
from conjugo.errors import ConjugoError
from conjugo.model import Structure
from conjugo.reduce.objective.priors import PriorFactor

_INSTEAD = "or compare the models by fit.loo(), which needs no such constant."


def check_normalised(model: Structure) -> None:
    """Refuse a model whose density is known only up to a constant."""
    with_priors = [one for one in model.parameters.values() if not one.in_factors]
    improper = [one for one in with_priors if not one.distribution.proper]
    if improper:
        listed = ", ".join(
            one.name if isinstance(one.distribution, Anywhere) else f"{one.name} ~ {one.distribution!r}"
            for one in improper
        )
        raise ConjugoError(
            f"The evidence is undefined with an improper prior: {listed}. Use a proper prior that says what "
            f"values are plausible, {_INSTEAD}"
        )
    for parameter in with_priors:
        if not parameter.normalised:
            raise ConjugoError(
                f"The evidence is not available: {parameter.name} is ordered and its elements have different "
                f"priors, so the constant of the ordered prior is unknown. Give them one prior, {_INSTEAD}"
            )
    for factor in (factor for factor in model.factors if not factor.normalised):
        if isinstance(factor, PriorFactor):
            raise ConjugoError(
                f"The evidence is not available: the {factor.name} is known only up to a constant, and may "
                f"be improper. Give a proper prior by name, {_INSTEAD}"
            )
        raise ConjugoError(
            f"The evidence is not available: the term {factor.name} is not declared normalised. If it keeps "
            f"every constant, pass normalised=True to m.add_logp; {_INSTEAD}"
        )


def weighting_problems(model: Structure) -> list[str]:
    return [
        f"The weights of {term.name} are not whole numbers, so this is the integral of a power of the "
        "likelihood, and not the probability of any data."
        for term in model.observations
        if term.weights is not None and not ir.is_absent(term.value) and (term.counts % 1).any()
    ]
