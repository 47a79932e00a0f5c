"""Where a chain keeps its state. Python and the kernel both read this, so it must not load Numba."""

# The `table` array (int64): sizes, settings and addresses.
(
    HYPERS,
    NOISES,
    LATENTS,
    SIDE,  # which of the two prepared states is the chain's own
    SPACING,  # iterations for each draw
    WALK_EVERY,  # iterations for each random-walk proposal
    ADAPTING,  # 0, or the iterations since the step sizes began to adapt
    TEMPERED,  # whether a draw's height leaves out the standard normal's part
    COMPONENTS,
    MIXTURE,  # for each component: its weight, its log weight over its volume, centre, root and inverse root
    WARP,  # the origin of each hyperparameter, then its power
    PREPARE,
    PREPARE_CONTEXT,
    WEIGH,
    PREPARED,  # and the next: what `prepare` wrote, for each side
    _,
    WEIGH_CONTEXT,  # and the next
    _,
    STOP,
    ROW,
    ITERATIONS,
    GRADIENTS,
    FACTORISATIONS,
    TABLE_SIZE,
) = range(24)

# The `real` array: these numbers, then the hyperparameters, the noise, and what `weigh` writes. A
# trial copy of those three follows, then the velocity and room for the hyperparameters once more.
(
    STEP_SIZE,  # the largest angle of one Hamiltonian step
    WALK_SIZE,  # in the proposal's standard deviations
    TARGET_ACCEPT,
    POWER,  # of the density's ratio to the proposal times a standard normal
    PREPARED_VALUE,
    LOG_WEIGHT,
    JUMP_ACCEPTS,
    STEP_ACCEPTS,
    STATE,
) = range(9)

DEGREES = 5  # of the proposal's components
MOST_STEPS = 64
