"""The cost model. Work is counted in elementwise operations, of which 1e10 take a few seconds.

The clock plays no part, so a seed makes the same choices on every machine.
"""

CALL = 300  # a call of a compiled density that does nothing
LEAPFROG = 1000  # a step of NUTS, beyond its gradient
PYTHON_STEP = 1e6  # a few NumPy calls, or one call into native code with its arguments
ROUND_TRIP = 3e6  # one chain's part in a trip to a cluster

MOMENT = 2e9  # what nobody waits for
FEW_SECONDS = 1e10
MINUTE = 2e11

_GRID_EVALUATIONS = 6000
_MOST_GRID_DRAWS = 1_000_000


def grid_evaluations(draws: int) -> int:
    return draws + _GRID_EVALUATIONS


def grid_is_affordable(work: float, draws: int) -> bool:
    """A longer run goes to NUTS, which shows progress and survives Ctrl-C."""
    return draws <= _MOST_GRID_DRAWS and work * grid_evaluations(draws) <= FEW_SECONDS / 2


def normal_proposals_pay(work: float) -> bool:
    """They take one gradient a draw, where NUTS takes 3 to 15. A cheap gradient leaves nothing to gain."""
    return work >= 20 * LEAPFROG


def integrating_pays(marginal: float, joint: float) -> bool:
    """For a few unknowns, given the work in an evaluation with them integrated out and without."""
    return marginal <= 4 * (joint + CALL)


def search_budgets(work: float) -> tuple[float, float]:
    """What a search for modes spends to be thorough, and the most that it spends to finish at all."""
    return max(MOMENT, 1000 * work), max(4 * FEW_SECONDS, 20_000 * work)


def affordable_climbs(work: float) -> float:
    """In one round of a search, at about 300 evaluations each."""
    return max(2.0, FEW_SECONDS / (300 * work))


def repair_budget(first_run: float) -> float:
    """Thirty quick first runs, ten that take up to a minute, and in any case two."""
    return max(FEW_SECONDS, min(30 * first_run, MINUTE), min(10 * first_run, 10 * MINUTE), 2 * first_run)
