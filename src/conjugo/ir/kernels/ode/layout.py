"""What the solver and its caller agree on. It must not load Numba."""

# The settings. After these come an offset for each switch; the first values of the sensitivities; and for
# each block, the column of the value that it is a first derivative in, or -1.
(
    SIZE,  # of the state with its sensitivities, which follow it in blocks of its own length
    BLOCK,
    SWITCHES,
    WIDTH,  # of a system's row of values: its initial state, the times of its switches, and its parameters
    JUMP_SIZE,  # of the sensitivity to the time of a switch, which starts at that switch's offset if not 0
    RTOL,
    ATOL,  # negative if it follows from the sizes that the state has had
    MAX_STEPS,
    LONGEST_STEP,  # as a share of the last time
    IMPLICIT_COST,  # of a step, in explicit steps
    SETTINGS,
) = range(11)

# A compiled function. After these come the entries of its table, then a flag for each that is in its scratch.
ADDRESS, ENTRIES, SCRATCH, FUNCTION = range(4)

VECTORS = 13  # of work space, each as long as the state with its sensitivities
PROGRESS = 8  # numbers that a solution keeps from one time to the next
