"""A fit as a command prints it, for people or as JSON."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import typer

from conjugo.cli import output

if TYPE_CHECKING:
    from conjugo.api import Fit
    from conjugo.results import Diagnostics, Marginal


def _marginals(fit: "Fit") -> list["Marginal"]:
    return [fit[name] for name in fit.encoder.order or fit if not name.startswith("_")]


def _priors(fit: "Fit") -> dict[str, str]:
    parameters = fit.plan.model.parameters.values()
    return dict(fit.encoder.priors) or {
        p.name: f"{p.distribution!r}{', ordered' * p.ordered}" for p in parameters
    }


def _diagnostics(fit: "Fit") -> "Diagnostics":
    return replace(fit.diagnostics, problems=[output.in_shell_terms(p) for p in fit.diagnostics.problems])


def fit_lines(fit: "Fit") -> list[str]:
    """The priors, the table, the plan and the diagnostics."""
    from conjugo.results.summary import format_table, table_cells
    from conjugo.results.text import account

    priors, diagnostics = _priors(fit), _diagnostics(fit)
    width = min(max(map(len, priors), default=0), 40)
    return [
        *([f"Model: {fit.encoder.heading}", ""] if fit.encoder.formula else []),
        "Priors:",
        *(f"  {name:<{width}} ~ {prior}" for name, prior in priors.items()),
        "",
        *format_table(table_cells(_marginals(fit))).split("\n"),
        "",
        *account(fit.posterior),
        str(replace(diagnostics, problems=[])),
        *(f"- {problem}" for problem in diagnostics.problems),
    ]


def fit_object(fit: "Fit") -> dict[str, Any]:
    from conjugo.results.summary import summarise

    plan, sample = fit.plan, fit.posterior.sample
    return {
        "formula": fit.encoder.formula,
        "parameters": summarise(_marginals(fit)).to_dict(),
        "priors": _priors(fit),
        "plan": {
            "exact": plan.exact,
            "integrated": plan.integrated,
            "sampled": plan.sampled,
            "explanations": {name: text for name, _, text in plan.rows() if text},
        },
        "diagnostics": asdict(_diagnostics(fit)),
        "sampling": {
            "method": sample.method,
            "chains": sample.chains,
            "draws": sample.length,
            "seed": sample.entropy,
        },
        "notes": [*fit.encoder.notes, *sample.notes],
    }


def finish(fit: "Fit", as_json: bool) -> None:
    """Print the fit, and exit with the status that it deserves."""
    if as_json:
        output.show_json(fit_object(fit))
    else:
        output.show(*fit_lines(fit))
    if not fit.diagnostics.ok:
        output.note("Warning: the diagnostics failed, so do not rely on these results.")
        raise typer.Exit(output.FAILED_DIAGNOSTICS if fit.complete else output.INTERRUPTED)
