"""Where a sweep keeps its state. Python and the kernels both read this, so it must not load Numba."""

ENUMERATE, SLICE = range(2)

# The context (int64): these, then a record for each update.
UPDATES, STATE, SWEEPS, TUNING_SWEEPS, RECORDS = range(5)

# A record. FUNCTION writes the log conditional density of each block.
FUNCTION, CONTEXT, WORK, OFFSET, BLOCKS, LENGTH, GROUP, METHOD, RECORD_SIZE = range(9)

# An update's work array: its limits, rows with an entry for each block, then each element's typical jump.
LOW, HIGH, ROWS = range(3)
DENSITY, TRIAL, VALUE, PAIR_TOTAL, LEVEL, LEFT, RIGHT, ROW_COUNT = range(8)
