"""A fit as a command prints it, for people or as JSON."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conjugo.cli import output
from conjugo.cli.programs import wants_draws

if TYPE_CHECKING:
    from conjugo.api import Fit
    from conjugo.results import Diagnostics
    from conjugo.results.answers import Answer

Report = Annotated[str | None, typer.Option(metavar="FILE", help="Write a report as one HTML page.")]
Explain = Annotated[bool, typer.Option("--explain", help="Print the algebra, in symbols and numbers.")]


def _diagnostics(fit: "Fit") -> "Diagnostics":
    return replace(fit.diagnostics, problems=[output.in_shell_terms(p) for p in fit.diagnostics.problems])


def fit_lines(fit: "Fit") -> list[str]:
    """The priors, the table, the plan and the diagnostics."""
    from conjugo.results.text import preamble, result_lines

    return [
        *preamble(fit.plan.model, fit.encoder),
        *result_lines(fit.posterior, fit.encoder, _diagnostics(fit)),
    ]


def fit_object(fit: "Fit") -> dict[str, Any]:
    from conjugo.results.summary import summarise
    from conjugo.results.text import priors

    plan, sample = fit.plan, fit.posterior.sample
    return {
        "formula": fit.encoder.formula,
        "parameters": summarise(fit[name] for name in fit).to_dict(),
        "priors": priors(plan.model, fit.encoder),
        "plan": {
            "exact": plan.exact,
            "integrated": plan.integrated,
            "sampled": plan.sampled,
            "explanations": {name: text for name, _, text in plan.rows() if text},
        },
        "diagnostics": _diagnostics(fit).as_json(),
        "sampling": {
            "method": sample.method,
            "chains": sample.chains,
            "draws": sample.length,
            "seed": sample.entropy,
        },
        "notes": [*fit.encoder.notes, *sample.notes],
    }


def explanation_object(result: Any) -> dict[str, Any]:
    found = result.explain()
    return {"explanation": {"text": str(found), "latex": found.latex()}}


def show_explanation(result: Any) -> None:
    output.show("", *str(result.explain()).split("\n"))


def write_files(fit: "Fit", out: str | None, report: str | None) -> None:
    try:
        if out is not None and wants_draws(out):
            from conjugo.stan.draws import write_draws

            write_draws(fit, out)
        elif out is not None:
            fit.save(out)
    finally:
        if report is not None:
            fit.report(report)


def finish(
    fit: "Fit",
    as_json: bool,
    report: str | None = None,
    out: str | None = None,
    questions: Sequence[Callable[[], "Answer"]] = (),
    explain: bool = False,
) -> None:
    """Print the fit, write its files even if that fails, and exit with the status that it deserves."""
    try:
        if as_json:
            answers = {"answers": [ask().to_dict() for ask in questions]} if questions else {}
            output.show_json(fit_object(fit) | answers | (explanation_object(fit) if explain else {}))
        else:
            output.show(*fit_lines(fit))
            for ask in questions:
                output.show("", *ask().lines())
            if explain:
                show_explanation(fit)
    finally:
        write_files(fit, out, report)
    output.exit_if_failed(fit, interruptible=True)
