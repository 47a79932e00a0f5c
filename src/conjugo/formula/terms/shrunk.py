"""Fixed columns whose coefficients share a horseshoe or R2D2 prior.

That prior determines them however many there are. So they are kept out of the search for redundant columns
and out of the pilot fit, whose work is cubic in the columns, and building takes linear time.
"""

import math
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from conjugo import ir
from conjugo.distributions import HalfCauchy
from conjugo.distributions.horseshoe import R2D2, Horseshoe, Shrinkage
from conjugo.errors import ConjugoError
from conjugo.formula.design import Column
from conjugo.formula.families.base import WIDTH
from conjugo.ir import Array, Expr

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor
    from conjugo.formula.terms.fixed import Fixed

_ROWS_A_SIGNAL = 20  # for the default guess at how many coefficients are large


def _noise(builder: "Builder", predictor: "Predictor") -> Expr | float:
    """The sd that explained variance is set against: sigma, if that is one number."""
    response = predictor.response
    is_free = "se" not in response.additions and (response.name, "sigma") not in predictor.formula.predictors
    is_on_scale = response.family.link == response.family.links[0]
    if predictor.is_mean and "sigma" in response.family.parameters and is_free and is_on_scale:
        return builder.own(predictor, "sigma")
    return builder.scales[predictor.prefix].spread


def _completed(
    builder: "Builder", predictor: "Predictor", name: str, prior: Shrinkage, sds: Array
) -> Shrinkage:
    """With what the user left out, scaled by the columns' `sds`."""
    if "scale" in prior.arguments:
        return prior
    scales, noise = builder.scales[predictor.prefix], _noise(builder, predictor)
    if not isinstance(prior, Horseshoe):
        return prior.with_arguments(scale=noise / ir.constant(sds))
    # Equation 3.12 of Piironen and Vehtari (2017).
    rows = scales.measures.weight
    large = min(max(1, rows / _ROWS_A_SIGNAL), len(sds) / 2)
    ratio = prior.parameters.get("par_ratio", large / (len(sds) - large))
    scale = builder.scalar([f"scale({name})"], HalfCauchy(ratio / math.sqrt(rows)))
    slab = prior.arguments.get("slab", WIDTH * scales.wide_size / sds)
    return Horseshoe(scale * noise / ir.constant(sds), slab)


def declare_shrunk(
    builder: "Builder",
    predictor: "Predictor",
    name: str,
    prior: Shrinkage,
    sds: Array,
    dims: str | None = None,
) -> Expr:
    """The vector of coefficients that `name` covers. Unless it has `dims`, it is hidden."""
    if prior.batch_shape:
        raise ConjugoError(f"{name} takes a prior with single numbers for arguments, which {prior!r} is not.")
    model, vector = builder.model, name if dims else f"_shrunk({name})"
    symbol = model.param(vector, _completed(builder, predictor, name, prior, sds), dims=dims, shape=len(sds))
    if isinstance(prior, R2D2):
        model.derive(f"R2({name})", model.structure.quantities[f"_R2({vector})"][0])
        builder.described[f"R2({name})"] = repr(prior.explained)
    return symbol


def _moments(builder: "Builder", fixed: "Fixed") -> tuple[Array, Array]:
    """The mean and sd of each column. One that is constant has nothing to scale by."""
    name, weights = fixed.shrunk_name, fixed.predictor.response.row_weights
    weight = builder.scales[fixed.predictor.prefix].measures.weight
    means = builder.rows.total(lambda rows: weights(rows) @ rows[name]) / weight
    sds = np.sqrt(builder.rows.total(lambda rows: weights(rows) @ np.square(rows[name] - means)) / weight)
    return means, np.where(sds > 1e-12 * np.abs(means), sds, np.where(means == 0, 1, np.abs(means)))


def declare_columns(builder: "Builder", fixed: "Fixed") -> tuple[Expr, Expr]:
    """What they add to the predictor, and the mean of that. Those given a prior under one name share it."""
    blocks, prefix = defaultdict[str, list[tuple[int, Column]]](list), fixed.predictor.prefix
    for at, column in enumerate(fixed.shrunk):
        blocks[builder.priors.keys(*fixed.prior_keys(column))[0]].append((at, column))
    (means, sds), vectors = _moments(builder, fixed), []
    for key, members in blocks.items():
        prior, name = builder.priors.find(key), prefix + key.removeprefix(prefix)
        assert isinstance(prior, Shrinkage)
        vectors.append(declare_shrunk(builder, fixed.predictor, name, prior, sds[[at for at, _ in members]]))
        words = repr(prior) + ("" if "scale" in prior.arguments else ", for standardised columns")
        for place, (_, column) in enumerate(members):
            builder.model.derive(fixed.name_of(column), vectors[-1][place])
            builder.described[fixed.name_of(column)] = words
    order = np.argsort([at for members in blocks.values() for at, _ in members])
    coefficients = vectors[0] if len(vectors) == 1 else ir.concatenate(vectors)[order]
    return builder.data(fixed.shrunk_name) @ coefficients, coefficients @ means
