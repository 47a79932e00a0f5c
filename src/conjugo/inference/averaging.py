"""Predictions averaged over models."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Mixture
from conjugo.errors import ConjugoError
from conjugo.ir import Array
from conjugo.results import Marginal
from conjugo.results.categories import CategoryMarginal
from conjugo.results.prediction import Chances, Prediction

_STREAM = 6


def _mixture(parts: Sequence[Marginal], weights: Array) -> Distribution | None:
    distributions = [part.exact for part in parts]
    known = [one for one in distributions if one is not None and not one.event_ndim]
    return Mixture(weights, known) if len(known) == len(distributions) else None


def _blend(name: str, parts: Sequence[Marginal], weights: Array, entropy: int) -> Marginal:
    """Each draw comes whole from one model, the same for every response."""
    first = parts[0]
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ConjugoError(
            f"The models predict {name} with different shapes, {' and '.join(map(str, sorted(shapes)))}. "
            "Give new rows with the inputs of every model."
        )

    if named := [part for part in parts if isinstance(part, CategoryMarginal)]:
        if len(named) < len(parts) or len({part.categories.values for part in named}) > 1:
            raise ConjugoError(f"The models give {name} different categories. Declare the same ones in each.")
        coded = _blend(name, [part.coded for part in named], weights, entropy)
        return CategoryMarginal(coded, named[0].categories)

    def draws() -> np.ndarray:
        generator = np.random.default_rng([entropy, _STREAM])
        blended = np.empty(first.draws.shape)
        flat = blended.reshape(-1, *first.shape)
        levels = (generator.permutation(len(flat)) + generator.random()) / len(flat)
        chosen = np.searchsorted(np.cumsum(weights)[:-1], levels)
        for at in np.unique(chosen):
            own, places = parts[at].draws.reshape(-1, *first.shape), np.flatnonzero(chosen == at)
            flat[places] = own[np.resize(generator.permutation(len(own)), len(places))]
        return blended

    lows, highs, whole = zip(*(part.bounds for part in parts), strict=True)
    bounds = ir.Bounds(min(lows), max(highs), all(whole))
    exact, discrete = partial(_mixture, parts, weights), all(part.discrete for part in parts)
    # Each marginal shuffles the models' draws alike, given the seed and the weights.
    origin = (entropy, weights.tobytes(), *(part.origin for part in parts))
    return Marginal(
        name,
        first.shape,
        draws,
        exact=exact,
        labels=first.labels,
        bounds=bounds,
        discrete=discrete,
        origin=origin,
    )


def _blended_chances(parts: Sequence[Chances], weights: Array, entropy: int) -> Chances:
    def table() -> Array:
        return np.tensordot(weights, [part.table() for part in parts], 1)

    def marginal(code: int) -> Marginal:
        each = [part.marginal(code) for part in parts]
        return _blend(each[0].name, each, weights, entropy)

    return Chances(parts[0].categories, table, marginal)


def average(
    predictions: Sequence[Prediction], names: Sequence[Mapping[str, str]], weights: Array, entropy: int
) -> Prediction:
    """`names` maps, for each model, the name to report to the model's own name for that response."""
    pairs = list(zip(predictions, names, strict=True))
    shared = [name for name in names[0] if all(own.get(name) in list(one) for one, own in pairs)]
    if not shared:
        raise ConjugoError(
            "The models do not predict the same responses, so there is nothing to average. Declare the "
            "responses alike in each, and give new rows with the inputs of every model."
        )

    def maker(name: str, title: str, pick: Callable[[Prediction, str], Marginal]) -> Callable[[], Marginal]:
        return lambda: _blend(title, [pick(one, own[name]) for one, own in pairs], weights, entropy)

    chances = {}
    for name in shared:
        found = [one.chances[own[name]] for one, own in pairs if own[name] in one.chances]
        if len(found) == len(pairs) and len({part.categories.values for part in found}) == 1:
            chances[name] = _blended_chances(found, weights, entropy)
    return Prediction(
        shared,
        {name: maker(name, name, Prediction.__getitem__) for name in shared},
        {name: maker(name, f"mean({name})", Prediction.expected) for name in shared},
        {name: labels for one in predictions for name, labels in one.unseen.items()},
        list(dict.fromkeys(note for one in predictions for note in one.notes)),
        chances,
    )
