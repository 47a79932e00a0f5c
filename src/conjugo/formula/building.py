"""Declaring the model that a formula describes, with the user's priors or else the default ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from conjugo import ir
from conjugo.api import Model
from conjugo.distributions import Distribution, Normal, Truncated, Univariate
from conjugo.distributions.horseshoe import Shrinkage
from conjugo.distributions.objective import ObjectivePrior
from conjugo.distributions.recorded import recorded
from conjugo.errors import ConjugoError
from conjugo.formula.all_rows import AllRows, Arrays
from conjugo.formula.defaults.measures import Measures
from conjugo.formula.defaults.scales import Scales
from conjugo.formula.encoder import FormulaEncoder
from conjugo.formula.families.base import INVERSE_LINKS, MEAN
from conjugo.formula.predictor import Predictor
from conjugo.formula.priors import Priors
from conjugo.formula.residuals import declare_correlations, joined
from conjugo.formula.response import Response
from conjugo.formula.specification import Formula
from conjugo.formula.terms.uncertain import with_errors
from conjugo.ir import Expr
from conjugo.model.responses import joint_name

_ANY = (-math.inf, math.inf)


class Builder:
    """What terms and families declare their parameters through. `scales` are by the predictor's prefix.

    Results list what is `described`, which has each prior in words, and then the `effects`. Terms that are
    declared together leave their parts in `shared`. Where `rows` are in partitions, `inputs` has only a few.
    """

    def __init__(
        self,
        scales: Mapping[str, Scales],
        inputs: dict[str, Any],
        priors: Priors,
        objects: Mapping[str, Any] | None = None,
        rows: AllRows[Arrays] | None = None,
    ) -> None:
        self.scales, self.inputs, self.priors, self.objects = scales, inputs, priors, objects or {}
        self.rows = rows or AllRows(inputs)
        self.model = Model()
        self.described: dict[str, str] = {}
        self.effects: list[str] = []
        self.baselines: dict[str, Any] = {}
        self.shared: dict[Any, Any] = {}
        self._declared: dict[str, Expr] = {}
        self._given: dict[Response, dict[str, Expr]] = {}

    # For terms and families

    def data(self, name: str) -> Expr:
        """One of the numeric inputs."""
        if name not in self._declared:
            self._declared[name] = self.model.data(name, self.inputs[name])
        return self._declared[name]

    def index(self, name: str, dimension: str) -> Expr:
        """One of the inputs of labels, as an index into a dimension."""
        if name not in self._declared:
            self._declared[name] = self.model.group(name, self.inputs[name], dimension=dimension)
        return self._declared[name]

    def param(
        self, name: str, prior: Distribution, limits: tuple[float, float] = _ANY, dims: str | None = None
    ) -> Expr:
        """A parameter that is reported with its prior, which must suit one number within `limits`."""
        if isinstance(prior, Shrinkage):
            raise ConjugoError(f"{name} cannot have the prior {prior!r}, which is for coefficients.")
        low, high, *_ = prior.support.bounds()
        if prior.batch_shape or prior.event_shape or prior.discrete:
            raise ConjugoError(f"{name} takes a prior for one continuous number, which {prior!r} is not.")
        # An objective prior takes its range from the parameter's role.
        if (low < limits[0] or high > limits[1]) and not isinstance(prior, ObjectivePrior):
            above_zero = f"Truncated({prior!r}, low=0) or HalfNormal(1)" if prior.proper else "HalfFlat()"
            raise ConjugoError(
                f"{name} lies between {limits[0]:g} and {limits[1]:g}, but its prior {prior!r} reaches "
                f"beyond. Use one such as {above_zero if limits[1] > 1 else 'Beta(1, 1)'}."
            )
        self.described[name] = repr(prior)
        return self.model.param(name, prior, dims=dims)

    def scalar(self, keys: Sequence[str], default: Distribution) -> Expr:
        """The parameter `keys[0]`, with the user's prior under the first key that has one, or the default."""
        whole = default.arguments["dist"] if type(default) is Truncated else default  # others may go further
        return self.param(keys[0], self.priors.find(*keys) or default, whole.support.bounds()[:2])

    def own(self, mean: Predictor, name: str) -> Expr:
        """One of a family's own parameters that has no formula. Correlated Student responses share nu."""
        response = mean.response
        keys = [name] if name == "nu" and mean.formula.rescor else response.prior_keys(name)
        if keys[0] not in self.shared:
            scales = self.scales[mean.prefix]
            default = response.family.parameters[name].prior(scales.of_noise(response.family))
            self.shared[keys[0]] = self.scalar(keys, default)
        return self.shared[keys[0]]

    def mark_top_level(self, name: str) -> None:
        """For a parameter whose prior involves others only to centre it."""
        structure = self.model.structure
        self.model.structure = structure.adding(replace(structure.parameters[name], top_level=True))

    def predictor(self, predictor: Predictor) -> Expr:
        return sum((term.declare(self) for term in predictor.terms), ir.constant(0))

    def population(self, mean: Predictor) -> Distribution:
        """The distribution of a response's true values, for a term that predicts from them."""
        return self._distribution(mean.response, self._arguments_of(mean.formula, mean.response))

    # The whole model

    def build(self, encoder: FormulaEncoder) -> Model:
        formula, model = encoder.parsed, self.model
        arguments = {response: self._arguments_of(formula, response) for response in formula.responses}
        correlations = declare_correlations(self, formula.responses) if formula.rescor else None
        self.priors.check_all_used()
        if not model.structure.parameters:
            raise ConjugoError("The formula leaves nothing to estimate. Add an intercept or a predictor.")
        if correlations is None:
            for response, own in arguments.items():
                self._observe(response, own)
        else:
            self._observe_jointly(arguments, correlations)
        encoder.priors = self.described
        names = [*self.described, *self.effects]
        encoder.order = [name for name in names if name in model.structure.quantities]
        model.encoder = encoder
        return model

    def _arguments_of(self, formula: Formula, response: Response) -> dict[str, Expr]:
        if response not in self._given:
            self._given[response] = self._arguments(formula.of(response))
        return self._given[response]

    def _arguments(self, predictors: list[Predictor]) -> dict[str, Expr]:
        """All that one response's family is given, by name."""
        mean = predictors[0]
        response, family, scales = mean.response, mean.response.family, self.scales[mean.prefix]
        _check_weights(response, scales.measures)
        means = [self.predictor(one) for one in predictors if one.is_mean]
        arguments = {MEAN: ir.stack(means, axis=-1) if family.means else means[0]}
        if family.baseline:
            arguments[family.baseline.name] = self.baselines[mean.prefix]
        if family.has_trials:
            arguments["trials"] = self.data(response.input_name("trials"))
        if "se" in response.additions:
            if "sigma" not in family.parameters:
                raise ConjugoError(f"se() stands in for sigma, which the {family.name} family does not have.")
            arguments["sigma"] = self.data(response.input_name("se"))
        for predictor in predictors:
            if predictor.parameter in family.parameters:
                arguments[predictor.parameter] = self._by_formula(predictor)
        arguments |= family.settle(self, predictors) if family.settle else {}
        arguments |= {name: self.own(mean, name) for name in family.parameters if name not in arguments}
        for term in (term for predictor in predictors for term in predictor.terms):
            arguments = term.adjust(self, arguments)
        return arguments

    def _by_formula(self, predictor: Predictor) -> Expr:
        response, name = predictor.response, predictor.parameter
        link = response.family.parameters[name].link
        if keys := self.priors.keys(response.tagged(name), predictor.prefix.removesuffix("_")):
            raise ConjugoError(
                f"{keys[0]} has a formula, and so no prior. Give one to {predictor.prefix}Intercept, "
                f"which is on the {link} scale."
            )
        return INVERSE_LINKS[link](self.predictor(predictor))

    def _addition(self, response: Response, option: str) -> Expr | None:
        return self.data(name) if (name := response.input_name(option)) else None

    def _limit(self, response: Response, option: str) -> Expr | float | None:
        """A number is the same in new rows."""
        if option in response.additions and not response.additions[option].columns:
            return float(self.inputs[response.input_name(option)][0])
        return self._addition(response, option)

    def _distribution(self, response: Response, arguments: dict[str, Expr]) -> Distribution:
        family, own = response.family, {name: one for name, one in arguments.items() if name != MEAN}
        found = family.distribution(arguments[MEAN], family.link, **own)
        if response.additions.keys().isdisjoint(["lb", "ub", "entry", "upper"]):
            return found
        if not isinstance(found, Univariate):
            raise ConjugoError(
                f"{response.name} has no distribution function in this model, so it takes no trunc(), "
                "delayed entry or intervals."
            )
        limits = [self._limit(response, option) for option in ("lb", "ub")]
        found = found if all(limit is None for limit in limits) else Truncated(found, *limits)
        return recorded(found, self._addition(response, "entry"), self._addition(response, "upper"))

    def _observe(self, response: Response, arguments: dict[str, Expr]) -> None:
        distribution = self._distribution(response, arguments)
        if (errors := self._addition(response, "mi")) is not None:
            if type(distribution) is not Normal:
                raise ConjugoError(
                    f"{response.name} can have a measurement error only in the normal family, and with no "
                    "trunc() or intervals."
                )
            distribution = with_errors(distribution, errors)
        if has_columns := response.family.has_columns:
            self.model.dimension(response.tagged("category"), response.parts)
        self.model.observe(
            response.name,
            distribution,
            censored=self._addition(response, "cens"),
            weights=self._addition(response, "weights"),
            values=self.data(response.name),
            dims=(None, response.tagged("category")) if has_columns else None,
        )

    def _observe_jointly(self, arguments: dict[Response, dict[str, Expr]], correlations: Expr) -> None:
        names = [response.name for response in arguments]
        self.model.observe(
            joint_name(names),
            joined([self._distribution(*pair) for pair in arguments.items()], correlations),
            ir.stack([self.data(name) for name in names], axis=-1),
            weights=self._addition(next(iter(arguments)), "weights"),
        )


def _check_weights(response: Response, measures: Measures) -> None:
    """R takes trials and precisions as weights. Given both ways, they would count twice."""
    moments = measures.moments
    for option, what in {"trials": "the trials", "se": "the precisions that se() gives"}.items():
        if (ratio := moments.get(f"weights/{option}")) is None or not ratio.is_constant:
            continue
        equal = option == "trials" and math.isclose(ratio.mean, 1) and moments[option].mean > 1
        if equal or not moments[option].is_constant:
            raise ConjugoError(
                f"{response.input_name('weights')} repeats {what}, which the model already counts, so the "
                "intervals would be far too narrow. Remove weights(): it says how many times a whole row "
                "occurred."
            )
