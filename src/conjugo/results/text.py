"""A posterior in words, for a terminal or a notebook."""

from dataclasses import replace

from conjugo.distributions.finite import Anywhere
from conjugo.graphs.nodes import printable
from conjugo.model import Structure, notebook
from conjugo.model.encoding import Encoder
from conjugo.results.diagnostics import Diagnostics
from conjugo.results.posterior import Posterior
from conjugo.results.summary import format_table, table_cells

_METHODS = {
    "grid": "Metropolis-Hastings from an adaptive grid",
    "mixture": "Metropolis-Hastings from a fitted mixture",
    "independent": "Metropolis-Hastings from a normal fit",
    "independent or nuts": "NUTS or, in some chains, Metropolis-Hastings from a normal fit",
    "fitted": "Metropolis-Hastings from a fitted proposal",
    "latent": "Metropolis-Hastings, and Hamiltonian steps through a sparse factor",
    "nuts": "NUTS",
    "hmc": "HMC",
    "laplace": "the normal approximation",
    "gibbs": "Gibbs sampling",
    "metropolis": "Metropolis-Hastings",
}


def reported(model: Structure, encoder: Encoder) -> list[str]:
    """The quantities that summaries show, with a formula's first and in its order."""
    names = dict.fromkeys(model.reported)
    return list(dict.fromkeys([*(name for name in encoder.order if name in names), *names]))


def priors(model: Structure, encoder: Encoder) -> dict[str, str]:
    """Each prior in words. The posterior of a point estimate may have set some aside."""

    def in_force(name: str, prior: str) -> str:
        expr = model.quantities.get(name)
        if expr is not None and not expr.variables:
            return "fixed at one value"
        sources = [] if expr is None else [model.parameters[key].distribution for key in expr.variables]
        return "flat: the prior is ignored" if any(isinstance(one, Anywhere) for one in sources) else prior

    declared = dict(encoder.priors) or {
        p.name: f"{p.distribution!r}{', ordered' if p.ordered else ''}" for p in model.parameters.values()
    }
    return {name: in_force(name, prior) for name, prior in declared.items()}


def preamble(model: Structure, encoder: Encoder) -> list[str]:
    """The formula, if there is one, and the priors."""
    by_name = priors(model, encoder)
    width = min(max(map(len, by_name), default=0), 40)
    return [
        *([f"Model: {encoder.heading}", ""] if encoder.formula else []),
        "Priors:",
        *(f"  {name:<{width}} ~ {prior}" for name, prior in by_name.items()),
        "",
    ]


def note_lines(encoder: Encoder) -> list[str]:
    return [f"Note: {note}" for note in encoder.notes]


def account(posterior: Posterior) -> list[str]:
    """What was done, a sentence a line."""
    plan, sample = posterior.plan, posterior.sample
    lines = [f"Plan: {plan.headline()}."]
    lines += [f"  {name}: {plan.explain(name)}" for name in plan.exact[:8]]
    if plan.sampled:
        method = _METHODS.get(sample.method, sample.method)
        lines.append(f"Draws: {sample.chains} x {sample.length} by {method}, seed {sample.entropy}.")
        if sample.reason:
            lines.append(f"Why: {sample.reason}.")
    return [*lines, *sample.notes]


def _verdict(diagnostics: Diagnostics) -> list[str]:
    return [str(replace(diagnostics, problems=[])), *(f"- {problem}" for problem in diagnostics.problems)]


def _cells(posterior: Posterior, encoder: Encoder) -> list[list[str]]:
    return table_cells(map(posterior.marginal, reported(posterior.model, encoder)))


def result_lines(posterior: Posterior, encoder: Encoder, diagnostics: Diagnostics) -> list[str]:
    """The table, what was done, and the diagnostics as the caller words them."""
    cells = _cells(posterior, encoder)
    table = [*format_table(cells).split("\n"), ""] if cells[1:] else []
    return [*table, *account(posterior), *_verdict(diagnostics)]


def _formula_lines(model: Structure, encoder: Encoder) -> list[str]:
    return preamble(model, encoder) if encoder.formula else []


def describe_posterior(posterior: Posterior, encoder: Encoder) -> str:
    results = result_lines(posterior, encoder, posterior.diagnostics)
    lines = [*_formula_lines(posterior.model, encoder), *results, *note_lines(encoder)]
    return "\n".join(map(printable, lines))


def display_posterior(posterior: Posterior, encoder: Encoder) -> str:
    return notebook.display(
        notebook.sentences(_formula_lines(posterior.model, encoder), code=True),
        notebook.table(_cells(posterior, encoder), numbers=True),
        notebook.sentences([*account(posterior), *_verdict(posterior.diagnostics), *note_lines(encoder)]),
    )
