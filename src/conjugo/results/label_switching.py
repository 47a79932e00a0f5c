"""Recognising chains that find the same components of a mixture, but number them differently."""

import itertools
from collections.abc import Mapping

import numpy as np

from conjugo.results.convergence import APART, convergence

_MOST_SCALARS, _MOST_TOGETHER = 12, 4  # searched for components that were declared one by one
_MOST_COMPONENTS = 50  # sorting a longer axis would hide a stuck element among the others


def label_switching(variables: Mapping[str, np.ndarray]) -> list[str]:
    """The variables, shaped (chain, draw, ...), whose chains agree only once each draw is sorted."""
    found = {name for name, draws in variables.items() if _is_relabelled(np.asarray(draws))}
    found |= _swapped_scalars({name: draws for name, draws in variables.items() if np.ndim(draws) == 2})
    return [name for name in variables if name in found]


def _swapped_scalars(scalars: Mapping[str, np.ndarray]) -> set[str]:
    """Those that are relabelled when a few are taken together as a vector, as mu1 and mu2 may be."""
    suspects = [name for name, draws in scalars.items() if convergence(draws[..., None]).rhat[0] > APART]
    found: set[str] = set()
    for size in range(2, _MOST_TOGETHER + 1):
        for group in itertools.combinations(suspects[:_MOST_SCALARS], size):
            if found.isdisjoint(group) and _is_relabelled(np.stack([scalars[name] for name in group], -1)):
                found.update(group)
    return found


def follow_labels(draws: np.ndarray, switched: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Which suspect columns, such as mixture weights, agree among chains that number the components alike."""
    following, labels = suspects.copy(), draws[:, :, switched]
    if not suspects.any() or not switched.any():
        return np.zeros_like(suspects)
    groups: list[list[int]] = []
    for chain in range(len(draws)):
        for group in [*groups, []]:
            if not (convergence(labels[[*group, chain]]).rhat > APART).any():
                groups += [] if group else [group]
                group.append(chain)
                break
    for group in groups:
        following[suspects] &= ~(convergence(draws[group][:, :, suspects]).rhat > APART)
    return following


def _is_relabelled(draws: np.ndarray) -> bool:
    def rhats(values: np.ndarray) -> np.ndarray:
        return convergence(values.reshape(*values.shape[:2], -1)).rhat

    axes = [axis for axis in range(2, draws.ndim) if 2 <= draws.shape[axis] <= _MOST_COMPONENTS]
    if not axes or not draws.size:
        return False
    before = rhats(draws)
    if np.count_nonzero(before > APART) < 2:  # a swap moves at least two elements
        return False
    # Sorting also helps slow exchangeable elements a little, so it must remove nearly all the disagreement.
    agreed = 1 + min(0.05, (np.nanmax(before) - 1) / 10)
    return any(not (rhats(np.sort(draws, axis=axis)) > agreed).any() for axis in axes)
