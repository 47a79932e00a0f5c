"""The arrays that `numerics.density` shares with its kernels. This must not load Numba."""

# The `table` array (int64). STOP is the address of an int64 that another thread sets to end the call.
DENSITY, CONTEXT, STOP, DIMENSION, EVALUATIONS, TABLE_SIZE = range(6)

# The rows of a climb's workspace; two more follow for each remembered step.
(
    CLIMB_POSITION,
    CLIMB_SCALE,
    BEST_POSITION,
    BEST_SCALE,
    CLIMB_GRADIENT,
    TRIAL_POSITION,
    TRIAL_GRADIENT,
    DIRECTION,
    MOVED,
    FELT,
    CLIMB_ROWS,
) = range(11)
