"""NUTS, HMC and Metropolis-Hastings as one state machine that asks for a gradient and is handed it.

Momentum lives in whitened space, where the mass matrix is the identity. NUTS is the multinomial form
(Betancourt 2017) with Stan's checks across subtrees, built leaf by leaf on a stack instead of by recursion.
"""

import math
from typing import Any

from numba import int64

from conjugo.engines.kernels import layout as at
from conjugo.engines.kernels.metric import apply_metric
from conjugo.native.export import kernel, shifted, summing_kernel
from conjugo.numerics.kernels.random import fill_normal, uniform
from conjugo.numerics.kernels.vectors import add_scaled, copy, dot

DIVERGENT_ERROR = 1000.0  # Stan's threshold on the energy error
LARGEST_LOG_WEIGHT = 600.0  # keeps sums of weights finite; only a chain far from its target gets near it


@summing_kernel
def _merge_turns(older: Any, newer: Any, size: int) -> bool:
    """Join two subtrees, each its first, last and summed momentum, into `older`. True on a U-turn."""
    whole_first = whole_last = older_first = older_last = newer_first = newer_last = 0.0
    for index in range(size):
        first, inner, older_sum = older[index], older[size + index], older[2 * size + index]
        outer, last, newer_sum = newer[index], newer[size + index], newer[2 * size + index]
        whole_first += (older_sum + newer_sum) * first
        whole_last += (older_sum + newer_sum) * last
        older_first += (older_sum + outer) * first
        older_last += (older_sum + outer) * outer
        newer_first += (newer_sum + inner) * inner
        newer_last += (newer_sum + inner) * last
        older[size + index] = last
        older[2 * size + index] = older_sum + newer_sum
    return min(whole_first, whole_last, older_first, older_last, newer_first, newer_last) <= 0.0


@kernel
def _push_leaf(momentum: Any, subtree: Any, size: int) -> None:
    for index in range(size):
        subtree[index] = subtree[size + index] = subtree[2 * size + index] = momentum[index]


@kernel
def _grow_tree(count: Any, real: Any, random: Any, weight: float) -> bool:
    """Add the edge to the NUTS tree. True when the tree is finished."""
    size = count[at.DIMENSION]
    point = at.POSITION + 4 * size
    edge, candidate = shifted(real, count[at.EDGE]), shifted(real, at.CURRENT + point)
    stack = shifted(real, at.CURRENT + at.POINTS * point + size)
    real[at.SUBTREE_WEIGHT] += weight
    if uniform(random) * real[at.SUBTREE_WEIGHT] <= weight:
        copy(edge, candidate, at.POSITION + 2 * size)
    top = count[at.TOP]
    _push_leaf(shifted(edge, at.POSITION + 3 * size), shifted(stack, 3 * size * top), size)
    count[at.LEAF] += 1
    # Each trailing zero of the leaf count closes a subtree; a full one is then joined to the whole tree.
    full = count[at.LEAF] == 1 << count[at.DEPTH]
    closing = count[at.LEAF] * 2 if full else count[at.LEAF]
    while closing & 1 == 0:
        if top == 1:
            count[at.DEPTH] += 1
            if uniform(random) * real[at.TREE_WEIGHT] < real[at.SUBTREE_WEIGHT]:
                copy(candidate, shifted(real, at.CURRENT), at.POSITION + 2 * size)
            real[at.TREE_WEIGHT] += real[at.SUBTREE_WEIGHT]
        top -= 1
        closing >>= 1
        if _merge_turns(shifted(stack, 3 * size * top), shifted(stack, 3 * size * (top + 1)), size):
            return True
    count[at.TOP] = top + 1
    if full:
        count[at.LEAF] = 0
        real[at.SUBTREE_WEIGHT] = 0.0
        if uniform(random) < 0.5:
            real[at.STRIDE] = -real[at.STRIDE]
            count[at.EDGE], count[at.OTHER_EDGE] = count[at.OTHER_EDGE], count[at.EDGE]
            for index in range(size):
                stack[index], stack[size + index] = stack[size + index], stack[index]
    return count[at.DEPTH] == count[at.MAX_DEPTH]


@kernel
def begin(count: Any, real: Any, metric: Any, random: Any) -> None:
    """Start a transition. Momentum is symmetric, so the first step may always go forwards."""
    size = count[at.DIMENSION]
    point = at.POSITION + 4 * size
    count[at.EDGE], count[at.OTHER_EDGE] = at.CURRENT + 2 * point, at.CURRENT + 3 * point
    count[at.DEPTH] = count[at.LEAF] = count[at.TAKEN] = count[at.DIVERGED] = 0
    count[at.MOVING] = count[at.TOP] = 1
    real[at.STRIDE] = real[at.STEP_SIZE]
    if count[at.METHOD] == at.HMC:  # a fixed path could be a whole period of the orbit, and go nowhere
        real[at.STRIDE] *= 0.6 + 0.8 * uniform(random)
    real[at.TREE_WEIGHT] = 1.0
    real[at.SUBTREE_WEIGHT] = real[at.ACCEPT_SUM] = 0.0
    current = shifted(real, at.CURRENT)
    current[at.ENERGY] = -current[at.LOG_DENSITY]
    if count[at.METHOD] < at.NUTS:
        return
    gradient = shifted(current, at.POSITION + size)
    momentum = shifted(gradient, 2 * size)
    apply_metric(metric, count[at.RANK], int64(1), gradient, shifted(gradient, size), size)
    fill_normal(random, momentum, size)
    current[at.ENERGY] += 0.5 * dot(momentum, momentum, size)
    real[at.START_ENERGY] = current[at.ENERGY]
    for edge in range(2, 4):
        copy(current, shifted(current, edge * point), point)
    _push_leaf(momentum, shifted(current, at.POINTS * point + size), size)


@kernel
def ask(count: Any, real: Any, metric: Any, random: Any) -> None:
    """Move the edge to where the density is wanted next."""
    size = count[at.DIMENSION]
    position = shifted(real, count[at.EDGE] + at.POSITION)
    momentum = shifted(position, 3 * size)
    velocity = shifted(real, at.CURRENT + at.POINTS * (at.POSITION + 4 * size))
    if count[at.METHOD] < at.NUTS:
        origin = 2 * size if count[at.METHOD] == at.INDEPENDENT else 0
        copy(shifted(real, at.CURRENT + at.POSITION + origin), position, size)
        fill_normal(random, momentum, size)
    else:
        add_scaled(momentum, 0.5 * real[at.STRIDE], shifted(position, 2 * size), size)
    apply_metric(metric, count[at.RANK], int64(0), momentum, velocity, size)
    add_scaled(position, real[at.STRIDE], velocity, size)


@kernel
def _judge_independent(real: Any, edge: Any, random: Any, size: int) -> None:
    """Accept with probability min(1, w' / w), where w is the target's density over the proposal's."""
    whitened = shifted(edge, at.POSITION + 3 * size)
    energy = -edge[at.LOG_DENSITY] - 0.5 * dot(whitened, whitened, size)
    if math.isfinite(energy):
        real[at.ACCEPT_SUM] = math.exp(min(real[at.START_ENERGY] - energy, 0.0))
    if uniform(random) < real[at.ACCEPT_SUM]:
        copy(edge, shifted(real, at.CURRENT), at.POSITION + 2 * size)
        real[at.START_ENERGY] = energy


@kernel
def update_energy(count: Any, real: Any, metric: Any) -> None:
    """Take in the density and gradient written at the edge. On a path, this ends the leapfrog step."""
    size = count[at.DIMENSION]
    edge = shifted(real, count[at.EDGE])
    edge[at.ENERGY] = -edge[at.LOG_DENSITY]
    if count[at.METHOD] >= at.NUTS:
        whitened, momentum = shifted(edge, at.POSITION + 2 * size), shifted(edge, at.POSITION + 3 * size)
        apply_metric(metric, count[at.RANK], int64(1), shifted(edge, at.POSITION + size), whitened, size)
        add_scaled(momentum, 0.5 * real[at.STRIDE], whitened, size)
        edge[at.ENERGY] += 0.5 * dot(momentum, momentum, size)


@kernel
def tell(count: Any, real: Any, random: Any) -> bool:
    """Judge the edge by its energy. True when the transition is over."""
    size = count[at.DIMENSION]
    edge, current = shifted(real, count[at.EDGE]), shifted(real, at.CURRENT)
    count[at.TAKEN] += 1
    if count[at.METHOD] == at.INDEPENDENT:
        _judge_independent(real, edge, random, size)
        return True
    error = edge[at.ENERGY] - (
        current[at.ENERGY] if count[at.METHOD] == at.METROPOLIS else real[at.START_ENERGY]
    )
    usable = -math.inf < error < DIVERGENT_ERROR
    if not usable and count[at.METHOD] != at.METROPOLIS:
        count[at.DIVERGED] = at.UNSTABLE if edge[at.LOG_DENSITY] > -math.inf else at.OUTSIDE
        return True
    weight = math.exp(min(-error, LARGEST_LOG_WEIGHT)) if usable else 0.0
    if count[at.METHOD] == at.NUTS:
        real[at.ACCEPT_SUM] += min(weight, 1.0)
        return _grow_tree(count, real, random, weight)
    over = count[at.TAKEN] >= count[at.STEPS]
    if over or count[at.METHOD] == at.METROPOLIS:
        real[at.ACCEPT_SUM] += min(weight, 1.0)
        if uniform(random) < weight:
            copy(edge, current, at.POSITION + 2 * size)
    return over


@kernel
def finish(count: Any, real: Any, stats: Any) -> None:
    """Write the transition's statistics, in the order of `layout.STATS`, and tune the step size."""
    acceptance = real[at.ACCEPT_SUM] / (1 if count[at.METHOD] == at.HMC else count[at.TAKEN])
    stats[0] = real[at.CURRENT + at.LOG_DENSITY]
    stats[1] = count[at.DIVERGED]
    stats[2] = real[at.CURRENT + at.ENERGY]
    stats[3] = count[at.DEPTH]
    stats[4] = count[at.TAKEN]
    stats[5] = real[at.STEP_SIZE]
    stats[6] = acceptance
    count[at.MOVING] = 0
    if count[at.ADAPTING]:
        # Robbins-Monro with Kesten's rule: the gain falls only when the miss changes sign.
        miss = acceptance - real[at.TARGET_ACCEPT]
        if miss * real[at.LAST_MISS] < 0.0:
            real[at.CROSSINGS] += 1.0
        real[at.LAST_MISS] = miss
        real[at.STEP_SIZE] *= math.exp(2.0 * miss / (1.0 + real[at.CROSSINGS]))
