"""A posterior in words."""

from conjugo.results.posterior import Posterior
from conjugo.results.summary import format_table, table_cells

_METHODS = {
    "grid": "Metropolis-Hastings from an adaptive grid",
    "nuts": "NUTS",
    "hmc": "HMC",
    "gibbs": "Gibbs sampling",
    "metropolis": "Metropolis-Hastings",
}


def account(posterior: Posterior) -> list[str]:
    """What was done, a sentence a line."""
    plan, sample = posterior.plan, posterior.sample
    lines = [f"Plan: {plan.headline()}."]
    lines += [f"  {name}: {plan.explain(name)}" for name in plan.exact[:8]]
    if plan.sampled:
        method = _METHODS.get(sample.method, sample.method)
        lines.append(f"Draws: {sample.chains} x {sample.length} by {method}, seed {sample.entropy}.")
    return [*lines, *sample.notes]


def describe_posterior(posterior: Posterior) -> str:
    marginals = [posterior.marginal(name) for name in posterior.model.reported]
    table = [format_table(table_cells(marginals)), ""] if marginals else []
    return "\n".join([*table, *account(posterior), str(posterior.diagnostics)])
