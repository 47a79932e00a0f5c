"""Where a chain keeps its state. Python and the kernels both read this, so it must not load Numba.

A chain is four flat arrays with no addresses in them: `count` (int64), `real` (float64), `metric` (float64)
and `random` (uint64). A copy of them is a checkpoint, even in the middle of a trajectory.
"""

METROPOLIS, INDEPENDENT, NUTS, HMC = range(4)  # the first two propose a point; the others follow a path

# The `count` array.
(
    DIMENSION,
    METHOD,
    RANK,  # of the metric's correction to its diagonal, or DENSE
    MAX_DEPTH,
    STEPS,  # per draw, for HMC and Metropolis
    ADAPTING,  # whether the step size follows the acceptance rate
    MOVING,  # whether a transition is under way
    EDGE,  # offset in `real` of the point whose density is asked for
    OTHER_EDGE,
    DEPTH,
    LEAF,  # points so far in the subtree being built
    TOP,  # subtrees waiting to be merged
    TAKEN,  # steps so far in this transition
    DIVERGED,  # 0, UNSTABLE or OUTSIDE
    ROW,  # where the next draw is recorded
    EVALUATIONS,
    REFINING,  # whether NUTS splits the steps whose energy error is large
    COUNTS,
) = range(18)
DENSE = -1
UNSTABLE, OUTSIDE = 1, 2  # the energy error blew up; the path left the support

# The `real` array: these numbers, POINTS points, one scratch vector, then three vectors per waiting subtree.
(
    STEP_SIZE,
    STRIDE,  # this transition's step, signed for NUTS and jittered for HMC
    TARGET_ACCEPT,
    CROSSINGS,  # how often the acceptance rate has crossed its target
    LAST_MISS,
    START_ENERGY,  # for independent proposals, log(proposal / target) at the chain's own point
    TREE_WEIGHT,
    SUBTREE_WEIGHT,
    ACCEPT_SUM,
    CURRENT,  # the chain's own point; then a subtree's candidate, the two edges and a spare point
) = range(10)
POINTS = 5

# A point: two numbers, then position, gradient, whitened gradient and momentum. For independent proposals,
# the chain's own point has their centre in place of its whitened gradient.
LOG_DENSITY, ENERGY, POSITION = range(3)

STATS = ("lp", "diverging", "energy", "tree_depth", "n_steps", "step_size", "acceptance_rate")
STAT_COUNT = len(STATS)

# The `links` array (int64) tells a driver what to call and where to record. An address of 0 means absent.
(
    DENSITY,
    CONTEXT,
    STOP,  # an int64 that another thread sets to end the call
    BETWEEN,
    BETWEEN_CONTEXT,
    HELD_STATE,
    HELD_SIZE,
    JUMPS,  # see `engines.jumps`
    JUMP_STEPS,
    SWAPS,
    SWAP_NUMBERS,
    POSITIONS_OUT,
    GRADIENTS_OUT,
    STATS_OUT,
    HELD_OUT,
    LINKS,
) = range(16)
