"""Normal responses with a covariance matrix or several unknown sds, recast as rows that share one sd."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.distributions import MultivariateNormal, Normal
from conjugo.ir import Array, Expr
from conjugo.model import Factor, Observation
from conjugo.reduce.gaussian.covariances import Rotated, as_component, components_of
from conjugo.reduce.gaussian.design import is_normal, scale_of
from conjugo.reduce.gaussian.linear import ONE
from conjugo.reduce.plan import Reduction
from conjugo.reduce.scales import exponent_of, split_scale

MOST_SDS = 24
Pieces = list[Observation | Factor]


class _TooManySds(Exception):
    pass


@dataclass(frozen=True, eq=False)
class _Sds:
    """Each element is scalars[kind] * factor, where the factor is positive."""

    scalars: Sequence[Expr]
    kind: np.ndarray
    factor: Array


def _combinations(keys: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct tuples of the keys' elements, and which of them each element has."""
    arrays = np.broadcast_arrays(*keys)
    kind = np.zeros(arrays[0].size, dtype=np.int64)
    for array in arrays:
        values, codes = np.unique(array.ravel(), return_inverse=True)
        _, firsts, kind = np.unique(kind * len(values) + codes, return_index=True, return_inverse=True)
    if len(firsts) > MOST_SDS:
        raise _TooManySds
    return np.stack([array.ravel()[firsts] for array in arrays], axis=1), kind.reshape(arrays[0].shape)


def _elementwise(expr: Expr) -> _Sds:
    if expr.op == "where" and ir.is_fixed(expr.args[0]):
        chosen, yes, no = expr.args[0].value != 0, *map(_sds, expr.args[1:])
        kind = np.where(chosen, yes.kind, no.kind + len(yes.scalars))
        return _Sds([*yes.scalars, *no.scalars], kind, np.where(chosen, yes.factor, no.factor))
    parts = [_sds(arg) for arg in expr.args]
    if (exponent := exponent_of(expr)) is not None:
        return _Sds([one**exponent for one in parts[0].scalars], parts[0].kind, parts[0].factor ** exponent)
    if expr.op in ("multiply", "divide"):
        left, right = parts
        pairs, kind = _combinations([left.kind, right.kind])
        scalars = [ir.apply(expr.op, left.scalars[i], right.scalars[j]) for i, j in pairs]
        return _Sds(
            scalars, kind, (np.multiply if expr.op == "multiply" else np.divide)(left.factor, right.factor)
        )
    tuples, kind = _combinations([key for part in parts for key in (part.kind, part.factor)])
    scalars = [
        ir.apply(expr.op, *(part.scalars[int(k)] * f for part, (k, f) in zip(parts, row, strict=True)))
        for row in tuples.reshape(len(tuples), -1, 2)
    ]
    return _Sds(scalars, kind, np.ones(()))


def _sds(expr: Expr) -> _Sds:
    if split := split_scale(expr):
        return _Sds([split[0]], np.zeros((), dtype=np.int64), split[1].value)
    if ir.is_fixed(expr):
        signs = [ir.constant(-1), ir.constant(0), ONE]
        value = expr.value
        return _Sds(signs, (value >= 0).astype(np.int64) + (value > 0), np.where(value == 0, 1, abs(value)))
    if expr.operation.elementwise:
        return _elementwise(expr)
    if expr.operation.rearranges and all(map(ir.is_fixed, expr.args[1:])):
        source, others = _sds(expr.args[0]), [arg.value[None] for arg in expr.args[1:]]
        kind, factor = (
            ir.apply_operation(expr, [np.broadcast_to(array, (1, *expr.args[0].shape)), *others])[0]
            for array in (source.kind, source.factor)
        )
        return _Sds(source.scalars, kind.astype(np.int64), factor)
    if expr.size > MOST_SDS:
        raise _TooManySds
    return _Sds(list(expr.reshape(-1)), np.arange(expr.size).reshape(expr.shape), np.ones(()))


def _split(observation: Observation) -> Pieces | None:
    """A response for each distinct sd."""
    mean, scale = observation.distribution.terms.values()
    try:
        sds = _sds(scale)
    except _TooManySds:
        return None
    kind, factor, counts, values = (
        np.broadcast_to(array, observation.shape).ravel()
        for array in (sds.kind, sds.factor, observation.counts, observation.value.value)
    )
    mean, pieces = ir.broadcast_to(mean, observation.shape).reshape(-1), Pieces()
    family = type(observation.distribution)
    for number in np.unique(kind[counts > 0]):
        rows = np.flatnonzero((kind == number) & (counts > 0))
        terms = (mean[rows], sds.scalars[number] * factor[rows])
        distribution = family.from_arguments(dict(zip(family.domains, terms, strict=False)), check=False)
        pieces.append(
            Observation(
                observation.name, distribution, ir.constant(values[rows]), (None,), ir.constant(counts[rows])
            )
        )
    return pieces or None


def _whitened(observation: Observation) -> Pieces | None:
    """Independent rows, where the covariance is a known matrix times a scalar."""
    _, factor = observation.distribution.terms.values()
    if factor.ndim != 2 or (split := as_component(factor)) is None:
        return None
    scalar, known = split
    if ir.bounds(scalar).low < 0 or not (np.diag(known) > 0).all():
        return None
    inverse = ir.solve_triangular(known, np.eye(len(known))).value
    return _rotated(observation, Rotated(inverse, scalar, -math.fsum(np.log(np.diag(known)))))


def _rotated(
    observation: Observation, root: Rotated, kept: np.ndarray | slice = slice(None)
) -> Pieces | None:
    mean, _ = observation.distribution.terms.values()
    counts, rotation = observation.counts, root.rotation.T
    values = np.where(counts[..., None] > 0, observation.value.value[..., kept], 0)
    if np.isnan(values).any():
        return None
    mean = ir.broadcast_to(mean, observation.shape)[..., kept] @ ir.constant(rotation)
    distribution = Normal.from_arguments({"mean": mean, "sd": root.sd}, check=False)
    weights = ir.constant(np.broadcast_to(counts[..., None], values.shape))
    return [
        Observation(
            observation.name,
            distribution,
            ir.constant(values @ rotation),
            (*observation.dims[:-1], None),
            weights,
        ),
        Factor(observation.name, ir.constant(counts.sum() * root.log_jacobian)),
    ]


def _decorrelated(observation: Observation) -> Pieces | None:
    """Elements that every row lacks are left out, which gives the marginal density of the others."""
    _, factor = observation.distribution.terms.values()
    if factor.op != "cholesky" or factor.ndim != 2 or not (components := components_of(factor.args[0])):
        return None
    if not (seen := ~np.isnan(observation.value.value).reshape(-1, len(factor)).all(0)).any():
        return None
    if (root := Rotated.of((scalar, matrix[np.ix_(seen, seen)]) for scalar, matrix in components)) is None:
        return None
    return _rotated(observation, root, np.flatnonzero(seen))


def decorrelate(work: Reduction) -> None:
    """Make independent the elements of a response whose covariance has two components of unknown size."""
    rule = "rotated into independent rows, as its covariance has two known components"
    for term in work.structure.observations:
        suits = type(term.distribution) is MultivariateNormal and not ir.is_absent(*term.inputs)
        if suits and (pieces := _decorrelated(term)):
            work.exchange([term], pieces, [], {term.name: rule})


def recast(observation: Observation) -> Pieces | None:
    """Terms with the same density whose rows share one sd, if this response needs and has such a form."""
    if type(observation.distribution) is MultivariateNormal:
        return _whitened(observation)
    if not is_normal(observation):
        return None
    scale = scale_of(observation)
    # Discrete unknowns are better summed out row by row.
    discrete = any(ir.leaves([scale])[name].attr.integer for name in scale.variables)
    return None if discrete or split_scale(scale) else _split(observation)
