"""The cost model. Work is counted in elementwise operations, of which 1e10 take a few seconds.

The clock plays no part, so a seed makes the same choices on every machine.
"""

import math

CALL = 300  # a call of a compiled density that does nothing
LEAPFROG = 1000  # a step of NUTS, beyond its gradient
PYTHON_STEP = 1e6  # a few NumPy calls, or one call into native code with its arguments
VARIATE = 100  # one random draw
ROW = 30  # a row's part in a gradient, where there is no graph to count
NESTED_ROW = 1000  # the same, where an evaluation has an inner maximisation
ROUND_TRIP = 3e6  # one chain's part in a trip to a cluster

MOMENT = 2e9  # what nobody waits for
FEW_SECONDS = 1e10
MINUTE = 2e11

SINGLE_SUM = 3e8  # over discrete unknowns, where nothing is left to sample
EXACT_TABLE = 2e8  # for one exact distribution of them
QUADRATURE_ROWS = 2e8  # a rule's points times the rows, in one evaluation of a marginal likelihood
MOST_PROPOSED = 12  # dimensions in which proposals from a fitted mixture are often accepted
WIDE_REGRESSION = 200  # coefficients; NUTS learns the covariance of fewer in its warm-up
SLICE_EVALUATIONS = 8  # in one slice step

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


def row_blocks(work: float) -> int:
    """A power of two, which threads share evenly. A gradient in blocks passes through Python."""
    return 1 if work < 8 * PYTHON_STEP else min(16, 2 ** int(math.log2(work / (2 * PYTHON_STEP))))


def blocks_pay(each: list[int], whole: float) -> bool:
    """They must cost little more than the whole on one core, and no one of them most of it."""
    return sum(each) <= 1.1 * whole and max(each) <= 0.7 * whole


def integrating_pays(marginal: float, joint: float) -> bool:
    """For a few unknowns, given the work in an evaluation with them integrated out and without."""
    return marginal <= max(4 * (joint + CALL), 50 * LEAPFROG)


def quadrature_budget(joint: float, left: int) -> float:
    """For an integral over group effects. The numbers `left` need fewer gradients, and very few need none."""
    return (8 if left <= MOST_PROPOSED else 2) * joint


def search_budgets(work: float) -> tuple[float, float]:
    """What a search for modes spends to be thorough, and the most that it spends to finish at all."""
    return max(MOMENT, 1000 * work), max(4 * FEW_SECONDS, 200_000 * work)


def affordable_climbs(work: float) -> float:
    """In one round of a search, at about 300 evaluations each."""
    return max(2.0, FEW_SECONDS / (300 * work))


def affordable_maximisations(rows: int, dimension: int) -> float:
    """How many full climbs, which also measure the curvature, take a few seconds."""
    return FEW_SECONDS / (3300 * rows * min(dimension or 1, 100))


def repair_budget(first_run: float) -> float:
    """Thirty quick first runs, ten that take up to a minute, and in any case two."""
    return max(FEW_SECONDS, min(30 * first_run, MINUTE), min(10 * first_run, 10 * MINUTE), 2 * first_run)


def factorising_pays(
    work: float, dense_entries: float, gathered_entries: float = 0, left: float = math.inf
) -> bool:
    """Whether to integrate out normal effects at this work a gradient, given the entries of their design.

    Sampling a hierarchy takes some 30 times more gradients for each effective draw than sampling its scales,
    and a gathered entry takes as long as some 15 operations on a dense matrix. If few numbers are `left`,
    they need no gradients, which saves a further factor of 10.
    """
    return work <= (10 if left <= MOST_PROPOSED else 1) * max(
        4e6, 30 * dense_entries + 500 * gathered_entries
    )


def fitted_proposal_pays(work: float) -> bool:
    """It takes two or three evaluations for an effective draw, after a warm-up that costs a moment."""
    return work >= 20 * LEAPFROG


def sparse_factor_pays(multiplications: float, gradient: float) -> bool:
    """NUTS takes some tens of gradients for a draw, and many more where a factor fills in as a map's does."""
    return multiplications <= max(1e6, 100 * gradient)


def crossed_factor_pays(multiplications: float, gradient: float) -> bool:
    """The alternative is to leave out the links between the factors, for about ten more gradients a draw."""
    return multiplications <= max(3e5, 10 * gradient)


def nuts_pays_for_groups(effects: int, spreads: int) -> bool:
    """NUTS mixes well over a few hundred effects, while joint proposals of many sds stick in the tails."""
    return effects <= 2 * WIDE_REGRESSION and spreads > 3


def latent_warmup(hyperparameters: int, work: float | None = None) -> float:
    """How many times the shortest warm-up to take. More dimensions need more draws to fit a proposal."""
    wanted = max(1.0, hyperparameters / 3)
    return wanted if work is None else min(2 * wanted, max(0.4, wanted * MOMENT / (600 * work)))


def latent_spacing(apart: float, work: float, draws: int, spent: float) -> int:
    """Iterations for each draw: enough to pass the checks, and more while that makes effective draws cheaper.

    `apart` is the autocorrelation time, `work` that of one iteration, and `spent` that of the warm-up.
    """
    rate = (apart - 1) / (apart + 1)
    effective = {spacing: draws * (1 - rate**spacing) / (1 + rate**spacing) for spacing in range(1, 201)}
    enough = [spacing for spacing, count in effective.items() if count >= min(1200, 0.7 * draws)] or [200]
    return min(enough, key=lambda spacing: (MOMENT + spent + spacing * draws * work) / effective[spacing])


def storable_draws(latents: int, chains: int, wanted: int) -> int:
    """In each chain, for under a gigabyte in single precision, and yet enough to pass the checks."""
    return min(wanted, max(50, max(200_000_000 // latents, 1600) // chains // 50 * 50))


def latent_sampler_pays(apart: float, iteration: float, gradient: float) -> bool:
    """Given its iterations for an effective draw. Where NUTS needs 2,000 gradients for one, it fails."""
    return apart <= 10 or apart * iteration <= 2000 * (gradient + LEAPFROG)


def ladder_iterations(rungs: int, apart: float, work: float) -> int:
    """On each rung: for an error of about 0.01 if that takes a few seconds, and else for one near 0.1."""
    return int(max(200, 30 * apart, min(2500 * apart * rungs, FEW_SECONDS / (rungs * work))))


def latent_climbs(work: float, hyperparameters: int) -> int:
    """From scattered starts, for other modes of the hyperparameters. Many rows leave them no room for one."""
    return int(min(3.0, MOMENT / (100 * (1 + hyperparameters) * work)))


def sum_budget(gradient: float, *, thorough: bool) -> float:
    """For a sum over a discrete unknown: little work, or not many times that of the `gradient` before.

    Updating the unknown in turn with the others would cost less a draw, but mix more slowly.
    """
    return max(200_000, 64 * gradient) * (25 if thorough else 1)


def joint_draw_budget(density: float) -> float:
    """For a sum that lets linked discrete unknowns be drawn together in each sweep."""
    return max(5000, 16 * density)


def enumerating_pays(values: float, evaluation: float) -> bool:
    """Whether trying every value of a discrete unknown is quick enough to prefer to a slice step."""
    return values * evaluation <= 300_000


def bridge_proposals(work: float, dimension: int) -> float:
    """How many take a few seconds. Each coordinate is drawn and warped, and then rotated."""
    return 2 * MOMENT / (work + dimension * (60 + min(dimension, 1500) / 8))


def fresh_draws(work: float, dimension: int, steps: float) -> float:
    """How many more NUTS draws of so many `steps`, with their warm-up, a bridge may ask for."""
    return 2 * FEW_SECONDS / (3 * steps * (work + 10 * dimension))
