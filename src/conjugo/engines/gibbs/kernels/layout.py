"""Where a Gibbs chain keeps its state. Python and the kernels both read this, so it must not load Numba."""

from enum import IntEnum


class Kind(IntEnum):
    """What a stage does with the arrays that its function writes, which are listed here."""

    NOISE = 0  # none: standard normal variates
    COPY = 1  # the new values
    LOG_GAMMA = 2  # shape, shift, exponent: shift + exponent * log Gamma(shape, 1)
    LOGIT_BETA = 3  # a, b
    LOG_DIRICHLET = 4  # alpha
    LOG_PARETO = 5  # minimum, shape
    TRUNCATED_NORMAL = 6  # mean, sd, low, high
    SLICE = 7  # the log density of each block, at every point tried
    DISCRETE = 8  # the function is a sweep of whole numbers, and changes the state itself


NOISE, COPY, LOG_GAMMA, LOGIT_BETA, LOG_DIRICHLET, LOG_PARETO, TRUNCATED_NORMAL, SLICE, DISCRETE = map(
    int, Kind
)

# The table (int64): these, then a record for each stage.
STAGES, RECORDED, STOP, SWEEPS, TUNING_SWEEPS, RECORDS = range(6)

# A record. The stage redraws BLOCKS runs of LENGTH elements from OFFSET; FAILURES counts those it could not.
KIND, FUNCTION, CONTEXT, WORK, OFFSET, BLOCKS, LENGTH, FAILURES, RECORD_SIZE = range(9)

# A slice's work array: rows with an entry for each block, then each element's typical jump.
DENSITY, TRIAL, VALUE, LEVEL, LEFT, RIGHT, ROW_COUNT = range(7)
