"""`conjugo fit --method`: the point estimates, and the ladder of all levels."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from conjugo.cli import output
from conjugo.cli.posterior import explanation_object, fit_object, show_explanation, write_files
from conjugo.errors import ConjugoError, unknown_name

if TYPE_CHECKING:
    from conjugo.api import Model
    from conjugo.inference.estimates.estimate import Estimate
    from conjugo.inference.estimates.ladder import Ladder

METHODS = ("mle", "map", "empirical-bayes", "map2", "em", "full", "ladder")
_MARGINAL = ("empirical-bayes", "map2")
_SAMPLING = ("full", "ladder")
_TAKEN_BY = {
    "--hyper": _MARGINAL,
    "--fixed": tuple(method for method in METHODS if method != "full"),
    "--draws": _SAMPLING,
}

Method = Annotated[
    str, typer.Option(metavar="NAME", help="mle, map, empirical-bayes, map2, em, full, or ladder for all.")
]
Hyper = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="What empirical-bayes or map2 maximises. Repeatable.")
]
Fixed = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Hold a parameter of an estimate. Repeatable.")
]


def checked_method(method: str, given: dict[str, Any]) -> str:
    """The method's own spelling. `given` says which options were used; most go only with a full fit."""
    if (method := method.lower().replace("_", "-")) not in METHODS:
        raise unknown_name("method", method, METHODS)
    for option in (option for option, used in given.items() if used):
        if method not in (methods := _TAKEN_BY.get(option, ("full",))):
            raise ConjugoError(
                f"{option} does not go with --method {method}, only with {', '.join(methods)}."
            )
    return method


def held_values(settings: list[str]) -> dict[str, float]:
    values: dict[str, float] = {}
    for setting in settings:
        name, _, text = setting.rpartition("=")
        try:
            value = float(text if name else "")
        except ValueError:
            raise ConjugoError(
                f"--fixed takes a name and a number, as in sigma=1, not {setting!r}."
            ) from None
        if values.setdefault(name.strip(), value) != value:
            raise ConjugoError(f"{name.strip()} is fixed twice. Keep one value.")
    return values


def _estimate_object(estimate: "Estimate") -> dict[str, Any]:
    table = estimate.summary()
    names = (
        "objective",
        "marginal",
        "maximised",
        "integrated",
        "fixed",
        "left_out",
        "boundary",
        "unidentified",
    )
    return {
        # Readers of any fit's JSON look for a mean and an sd.
        "parameters": table.assign(mean=table["estimate"], sd=table["se"]).to_dict("index"),
        **{name: getattr(estimate, name) for name in names},
        "diagnostics": {"ok": estimate.ok, "problems": estimate.problems},
        "notes": [*estimate.level.account, *estimate.notes],
    }


def _ladder_object(ladder: "Ladder") -> dict[str, Any]:
    table: Any = ladder.to_frame()  # a level picks several columns
    levels = {
        level.replace("_", "-"): {"parameters": table[level].to_dict("index"), "problems": problems}
        for level, problems in ladder.problems.items()
    }
    undefined = {level.replace("_", "-"): why for level, why in ladder.undefined.items()}
    return fit_object(ladder["full"]) | {"levels": levels, "undefined": undefined}


def _write(result: Any, method: str, out: str | None, report: str | None) -> None:
    try:
        fit = result["full"] if method == "ladder" else result.posterior
    except ConjugoError as error:
        output.note(f"Warning: no file was written, as this estimate has no posterior. {error}")
        raise typer.Exit(output.FAILED_DIAGNOSTICS) from None
    write_files(fit, out, report)


def fit_level(
    model: "Model",
    method: str,
    hyper: list[str] | None,
    fixed: dict[str, float],
    *,
    draws: int,
    seed: int | None,
    out: str | None,
    report: str | None,
    as_json: bool,
    explain: bool,
) -> None:
    """Print the answer, write its posterior's files, and exit with the status that it deserves."""
    result: Any
    if method == "ladder":
        result = model.ladder(fixed=fixed, draws=draws, seed=seed)
        ok, as_object = result["full"].diagnostics.ok, _ladder_object
    else:
        options = {"hyper": hyper or None} if method in _MARGINAL else {}
        result = getattr(model, method.replace("-", "_"))(**options, fixed=fixed, seed=seed or 0)
        ok, as_object = result.ok, _estimate_object  # type: ignore[assignment]
    explained = result["full"] if method == "ladder" else result
    try:
        if as_json:
            answer = {"formula": model.encoder.formula, "method": method, **as_object(result)}
            answer |= explanation_object(explained) if explain else {}
            output.show_json(
                answer | {"notes": list(dict.fromkeys([*model.encoder.notes, *answer["notes"]]))}
            )
        else:
            heading = [f"Model: {model.encoder.heading}", ""] if model.encoder.formula else []
            output.show(*heading, *map(output.in_shell_terms, repr(result).split("\n")))
            if explain:
                show_explanation(explained)
    finally:
        if out is not None or report is not None:
            _write(result, method, out, report)
    if not ok:
        fault = "the full fit failed its diagnostics" if method == "ladder" else "the maximum is not ordinary"
        output.note(f"Warning: {fault}, so read its problems before you use these results.")
        raise typer.Exit(output.FAILED_DIAGNOSTICS)
