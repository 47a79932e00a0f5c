"""Declaring the model that a formula describes, with the user's priors or else the default ones."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.api import Model
from conjugo.distributions import LKJ, Distribution, MultivariateNormal, Normal
from conjugo.distributions.objective import ObjectivePrior
from conjugo.errors import ConjugoError
from conjugo.formula.design import Column
from conjugo.formula.encoder import OFFSET, PREDICTORS, FormulaEncoder
from conjugo.formula.families import WIDTH, scale_prior
from conjugo.formula.measures import Moments, row_weights
from conjugo.formula.priors import Priors
from conjugo.formula.scales import Scales
from conjugo.formula.terms import GroupTerm, term_name
from conjugo.ir import Expr

_MOST_CORRELATED = 30
_FAR = 3.0  # standard deviations between a slope's mean and zero
_ANY = (-math.inf, math.inf)
_AT_THE_MEAN = ", at the mean of the predictors"


class Builder:
    def __init__(
        self, encoder: FormulaEncoder, scales: Scales, inputs: dict[str, Any], priors: Priors
    ) -> None:
        self.encoder, self.scales, self.inputs, self.priors = encoder, scales, inputs, priors
        self.model = Model()
        self.described: dict[str, str] = {}
        self.effects: list[str] = []
        self.reserved = {
            encoder.response,
            "Intercept",
            "coefficients",
            "sd",
            "cor",
            *encoder.family.parameters,
        }
        self.reserved |= {"cutpoints"} if encoder.family.has_cutpoints else set()

    def build(self) -> Model:
        encoder, model = self.encoder, self.model
        predictor, own = self._fixed_part()
        for group, columns in encoder.group_columns:
            predictor = predictor + self._group_part(group, columns)
        if OFFSET in self.inputs:
            predictor = predictor + self._data(OFFSET)
        given = {option: self._data(encoder.addition_name(option)) for option in encoder.parsed.additions}
        self._check_weights()
        own |= self._family_parameters(given)
        self.priors.check_all_used()
        if not model.structure.parameters:
            raise ConjugoError("The formula leaves nothing to estimate. Add an intercept or a predictor.")
        model.observe(
            encoder.response,
            encoder.family.distribution(predictor, encoder.family.link, **own),
            self.inputs[encoder.response],
            censored=given.get("cens", given.get("event")),
            weights=given.get("weights"),
        )
        encoder.priors = self.described
        encoder.order = [
            name for name in [*self.described, *self.effects] if name in model.structure.quantities
        ]
        model.encoder = encoder
        return model

    def _data(self, name: str) -> Expr:
        return self.model.data(name, self.inputs[name])

    def _name(self, column: Column) -> str:
        """A name that is taken, or would pass for a helper's, is put in back quotes."""
        clashes = column.term and (column.name in self.reserved or column.name.startswith("_"))
        return f"`{column.name}`" if clashes else column.name

    def _scalar(self, name: str, prior: Distribution, limits: tuple[float, float] = _ANY) -> Expr:
        low, high, *_ = prior.support.bounds()
        if prior.batch_shape or prior.event_shape or prior.discrete:
            raise ConjugoError(f"{name} is one continuous number, so its prior cannot be {prior!r}.")
        # An objective prior takes its range from the parameter's role.
        if (low < limits[0] or high > limits[1]) and not isinstance(prior, ObjectivePrior):
            above_zero = f"Truncated({prior!r}, low=0) or HalfNormal(1)" if prior.proper else "HalfFlat()"
            raise ConjugoError(
                f"{name} lies between {limits[0]:g} and {limits[1]:g}, but its prior {prior!r} reaches "
                f"beyond. Use one such as {above_zero if limits[1] > 1 else 'Beta(1, 1)'}."
            )
        self.described[name] = repr(prior)
        return self.model.param(name, prior)

    def _mark_top_level(self, name: str) -> None:
        structure = self.model.structure
        self.model.structure = structure.adding(replace(structure.parameters[name], top_level=True))

    # Fixed terms

    def _fixed_part(self) -> tuple[Expr, dict[str, Expr]]:
        columns, loadings = self.encoder.fixed_columns, self.scales.fixed.loadings
        ordinal = self.encoder.family.has_cutpoints
        names = [self._name(column) for column in columns]
        self.described |= dict.fromkeys(["cutpoints", *names[1:]] if ordinal else names, "")
        symbols: dict[int, Expr] = {}

        def declare(at: int) -> Expr:
            """After the coefficients that its default prior is centred on."""
            if at not in symbols:
                later = [int(other) for other in np.flatnonzero(loadings[at]) if other != at]
                shift = ir.stack([declare(other) for other in later]) @ loadings[at, later] if later else None
                symbols[at] = (
                    self._cutpoints(shift)
                    if ordinal and not at
                    else self._coefficient(columns[at], at, shift)
                )
            return symbols[at]

        slopes = [declare(at) for at, column in enumerate(columns) if column.term]
        matrix = self._data(PREDICTORS) if slopes else None
        predictor = ir.constant(0) if matrix is None else matrix @ ir.stack(slopes)
        if ordinal:
            return predictor, {"cutpoints": declare(0)}
        return declare(0) + predictor if len(slopes) < len(columns) else predictor, {}

    def _coefficient(self, column: Column, at: int, shift: Expr | None) -> Expr:
        name, term = self._name(column), term_name(column.term)
        wider = [term] * (term not in self.reserved) + ["coefficients"] * bool(column.term)
        if (prior := self.priors.find(name, *wider)) is not None:
            return self._scalar(name, prior)
        centre, width = self.scales.centre if column.is_intercept else 0.0, WIDTH * self.scales.sizes[at]
        if shift is None:
            return self._scalar(name, Normal(centre, width))
        symbol = self._scalar(name, Normal(centre - shift, width))
        self._mark_top_level(name)
        where = (
            "at the mean of the predictors"
            if column.is_intercept
            else "averaged over the terms that contain it"
        )
        self.described[name] = f"{Normal(centre, width)!r}, {where}"
        return symbol

    def _cutpoints(self, shift: Expr | None) -> Expr:
        levels = self.encoder.variables.levels[self.encoder.parsed.response.text]
        self.model.dimension("cutpoint", [f"{low}|{high}" for low, high in itertools.pairwise(levels)])
        width = 2 * WIDTH * self.scales.sizes[0]
        given, default = self.priors.find("cutpoints"), Normal(-self.scales.centre + 0.0, width)
        prior = given or (default if shift is None else Normal(shift - self.scales.centre, width))
        symbol = self.model.param("cutpoints", prior, dims="cutpoint", ordered=True)
        self._mark_top_level("cutpoints")
        where = "" if given or shift is None else _AT_THE_MEAN
        self.described["cutpoints"] = f"{given or default!r}, ordered{where}"
        return symbol

    # Group terms

    def _index(self, group: GroupTerm) -> Expr:
        name, dimension = self.encoder.index_name(group), term_name(group.group)
        if name not in self.model.structure.inputs:
            self.model.group(name, self.inputs[name], dimension=dimension)
        if len(labels := self.model.structure.dimensions[dimension]) < 2:
            raise ConjugoError(
                f"{dimension} is {labels[0]!r} in every row used, and one group says nothing about how "
                "groups differ. Remove its term from the formula."
            )
        return self.model.structure.inputs[name]

    def _check_replicated(self, dimension: str, index: Expr) -> None:
        if "sigma" not in self.encoder.family.parameters or "se" in self.encoder.parsed.additions:
            return
        measures, groups = self.scales.measures, len(self.model.structure.dimensions[dimension])
        if measures.counts["used"] > groups or measures.heaviest > 1:
            return
        codes = index.value[row_weights(self.encoder, self.inputs) > 0].astype(int)
        if np.bincount(codes).max(initial=0) == 1:
            if any(map(self.priors.is_proper, ("sigma", f"sd(Intercept|{dimension})"))):
                return
            raise ConjugoError(
                f"Every {dimension} has one row, so sd(Intercept|{dimension}) cannot be told from sigma. "
                "Remove the term or, if each row has a known standard error, write y | se(column)."
            )

    def _group_part(self, group: GroupTerm, columns: list[Column]) -> Expr:
        dimension, index = term_name(group.group), self._index(group)
        names = [f"{self._name(column)}|{dimension}" for column in columns]
        if repeated := [name for name in names if name in self.effects]:
            raise ConjugoError(
                f"The formula has {repeated[0]} twice. A group term has an intercept unless it starts with "
                f"0, as in (0 + x | {dimension})."
            )
        self.effects += names
        if not columns[0].term:
            self._check_replicated(dimension, index)
        keys = [self.encoder.slope_name(group, column) if column.term else None for column in columns]
        values = [ir.constant(1) if key is None else self._data(key) for key in keys]
        moments = [self.scales.measures.moments[key] if key else Moments(mean=1.0) for key in keys]
        means, sds = np.array([(one.mean, one.sd) for one in moments]).T
        spreads = np.where(sds > 1e-12 * np.abs(means), sds, np.abs(means) + (means == 0))
        if group.correlated and len(columns) > 1:
            origin = self._origin(names, dimension, columns, means, sds)
            effects = self._correlated(names, dimension, self.scales.spread / spreads, origin)
            values = [value - at if at else value for value, at in zip(values, origin, strict=True)]
        else:
            effects = [
                self.model.param(name, Normal(0, self._sd(name, width)), dims=dimension)
                for name, width in zip(names, self.scales.spread / spreads, strict=True)
            ]
        return sum(
            (effect[index] * value for effect, value in zip(effects, values, strict=True)), ir.constant(0)
        )

    def _sd(self, effect: str, width: float) -> Expr:
        name = f"sd({effect})"
        return self._scalar(name, self.priors.find(name, "sd") or scale_prior(width), (0, math.inf))

    def _origin(
        self, names: list[str], dimension: str, columns: list[Column], means: ir.Array, sds: ir.Array
    ) -> ir.Array:
        """Where default priors treat the intercept and the slopes as roughly independent.

        That is at zero unless a slope, such as a year, is far from it. Intercepts at zero are then all but
        fixed by the slopes, and a prior that expected otherwise would squeeze the slopes together.
        """
        keys = [f"sd({names[0]})", "sd", *_correlation_names(names, dimension).values(), "cor"]
        far = (np.abs(means) > _FAR * sds) & (sds > 0)
        return np.where(far, means, 0.0) * (not columns[0].term and not self.priors.keys(*keys))

    def _correlation_prior(self, pairs: list[str], size: int) -> Distribution:
        own = [self.priors.find(pair, size=size) for pair in pairs if self.priors.keys(pair)]
        prior = self.priors.find(*pairs, "cor", size=size) or LKJ(size, 2)
        if not isinstance(prior, LKJ) or prior.event_shape != (size, size) or len(set(own)) > 1:
            raise ConjugoError(
                f"{pairs[0]} is part of a {size} x {size} correlation matrix, which takes one prior such as "
                f"LKJ({size}, 2), not {prior!r}."
            )
        return prior

    def _correlated(self, names: list[str], dimension: str, widths: ir.Array, origin: ir.Array) -> list[Expr]:
        """The effects, with the intercept taken at `origin`. Those that are reported have it at zero."""
        model, size = self.model, len(names)
        if size > _MOST_CORRELATED:
            raise ConjugoError(
                f"{size:,} correlated effects for each {dimension} are more than the limit of "
                f"{_MOST_CORRELATED}. Write || for independent effects, or nest with (1 | a/b)."
            )
        block, pairs = (
            ",".join(name.removesuffix(f"|{dimension}") for name in names),
            _correlation_names(names, dimension),
        )
        if origin.any():
            first = model.param(f"_sd({names[0]})", scale_prior(widths[0]))
            self.described[f"sd({names[0]})"] = f"{scale_prior(widths[0])!r}, at the mean of the predictors"
        else:
            first = self._sd(names[0], widths[0])
        sds = ir.stack([first, *map(self._sd, names[1:], widths[1:])])
        prior = self._correlation_prior(list(pairs.values()), size)
        correlations = model.param(f"_cor({block}|{dimension})", prior)
        factor = sds[:, None] * ir.cholesky(correlations)
        prior = MultivariateNormal(np.zeros(size), chol=factor)
        matrix = model.param(f"_effects({block}|{dimension})", prior, dims=(dimension, size))
        effects = [matrix[:, at] for at in range(size)]
        reported = list(effects)
        if origin.any():
            to_zero = np.eye(size) - np.outer(np.eye(size)[0], origin)
            reported[0], moved = matrix @ to_zero[0], to_zero @ factor
            lengths = ir.sqrt(ir.square(moved).sum(-1))
            model.derive(f"sd({names[0]})", lengths[0])
            correlations = ir.clip(moved @ ir.matrix_transpose(moved) / (lengths[:, None] * lengths), -1, 1)
        for (row, column), name in pairs.items():
            model.derive(name, correlations[row, column])
            self.described[name] = repr(prior) + (_AT_THE_MEAN if origin.any() else "")
        for name, effect in zip(names, reported, strict=True):
            model.derive(name, effect)
        return effects

    # The family

    def _check_weights(self) -> None:
        """R takes trials and precisions as weights. Given both ways, they would count twice."""
        additions, moments = self.encoder.parsed.additions, self.scales.measures.moments
        for option, what in {"trials": "the trials", "se": "the precisions that se() gives"}.items():
            if (ratio := moments.get(f"weights/{option}")) is None or not ratio.is_constant:
                continue
            equal = option == "trials" and math.isclose(ratio.mean, 1) and moments[option].mean > 1
            if equal or not moments[option].is_constant:
                raise ConjugoError(
                    f"weights({additions['weights'].text}) repeats {what}, which the model already counts, "
                    "so the intervals would be far too narrow. Remove weights(): it says how many times a "
                    "whole row occurred."
                )

    def _family_parameters(self, given: dict[str, Expr]) -> dict[str, Expr]:
        family = self.encoder.family
        own = {"trials": given["trials"]} if family.has_trials else {}
        if "se" in given:
            if "sigma" not in family.parameters:
                raise ConjugoError(f"se() stands in for sigma, which the {family.name} family does not have.")
            own["sigma"] = given["se"]
        for name, default in family.parameters.items():
            if name not in own:
                prior = default(self.scales.centre, self.scales.spread)
                own[name] = self._scalar(name, self.priors.find(name) or prior, prior.support.bounds()[:2])
        return own


def _correlation_names(effects: list[str], dimension: str) -> dict[tuple[int, int], str]:
    suffix = len(dimension) + 1
    pairs = itertools.combinations(range(len(effects)), 2)
    return {(row, column): f"cor({effects[row][:-suffix]},{effects[column]})" for row, column in pairs}
