"""The `fit` command: a regression from a table and a formula, or the model in a Python file."""

import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conjugo.cli import output, programs
from conjugo.cli.levels import Fixed, Hyper, Method, checked_method, fit_level, held_values
from conjugo.cli.output import Json
from conjugo.cli.posterior import Explain, Report, finish
from conjugo.cli.questions import check_predictors
from conjugo.cli.reading import TableOptions, reads_table
from conjugo.cli.segments import Scheduler, fit_segments, mapper_for, open_data, scheduled
from conjugo.cli.spreadsheet import check_not_table
from conjugo.errors import ConjugoError
from conjugo.files import check_outputs

if TYPE_CHECKING:
    from conjugo.api import Model


@reads_table
def fit(
    source: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A CSV, Excel or Parquet file or folder, - for standard input, model.py, model.stan or "
            "model.bug.",
        ),
    ],
    formula: Annotated[
        str | None,
        typer.Argument(metavar="FORMULA", help='Such as "y ~ x + (1 | g)". After a model, its data file.'),
    ] = None,
    family: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="normal (the default), student, lognormal, gamma, weibull, exponential, beta, bernoulli, "
            "binomial, beta_binomial, poisson, negative_binomial, ordinal, "
            "or zero_inflated_poisson and the like.",
        ),
    ] = None,
    link: Annotated[str | None, typer.Option(metavar="NAME", help="logit, probit or cloglog.")] = None,
    prior: Annotated[
        list[str] | None, typer.Option(metavar="NAME=PRIOR", help="Such as 'x=Normal(0, 1)'. Repeatable.")
    ] = None,
    nonlinear: Annotated[
        bool,
        typer.Option("--nonlinear", help='The first right side is arithmetic: "y ~ a * x^b; a + b ~ 1".'),
    ] = False,
    objects: Annotated[
        list[str] | None,
        typer.Option("--object", metavar="NAME=FILE", help="A table that the formula names. Repeatable."),
    ] = None,
    method: Method = "full",
    hyper: Hyper = None,
    fixed: Fixed = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Makes the draws repeatable.")] = None,
    draws: Annotated[int, typer.Option(metavar="N", help="Draws in each chain.")] = 1000,
    chains: Annotated[int, typer.Option(metavar="N", help="The number of chains.")] = 4,
    sampler: Annotated[
        str, typer.Option(metavar="NAME", help="auto, nuts, hmc, gibbs, metropolis or laplace.")
    ] = "auto",
    target_accept: Annotated[
        float | None, typer.Option(metavar="P", help="Nearer 1 takes smaller steps.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save the fit, for show, predict and compare.")
    ] = None,
    report: Report = None,
    explain: Explain = False,
    effect: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Print a predictor's average effect. Repeatable.")
    ] = None,
    means: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Print a factor's adjusted means. Repeatable.")
    ] = None,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="FILE", help="Keep the chains' state here, and go on from it.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="One fit for each label; --out then writes CSV. Repeatable."),
    ] = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
    *,
    reading: TableOptions,
) -> None:
    """Fit a regression, a Stan or BUGS program, or the model that a Python file builds.

    \b
    conjugo fit radon.csv "log_radon ~ floor + (1 | county)"
    conjugo fit radon.csv "log_radon ~ floor; sigma ~ floor"
    conjugo fit model.py radon.csv
    conjugo fit model.stan data.json --out draws.csv
    conjugo fit model.bug data.R
    """
    is_program = programs.is_program(source, formula)
    is_model = is_program or source.endswith(".py")
    inputs = [source, formula] if formula and is_model else [source]
    files = _object_files(objects or [])
    check_outputs({"--checkpoint": checkpoint, "--out": out, "--report": report}, [*inputs, *files.values()])
    if is_program:
        programs.check_options({"by": by, "effect": effect, "means": means, **reading})
    as_table = by or (is_program and programs.wants_draws(out))
    check_not_table("--out", None if as_table else out, "the whole fit as NetCDF", ".nc")
    check_not_table("--report", report, "a web page", ".html")
    if is_model and (family or link or prior or nonlinear or objects):
        raise ConjugoError(
            "--nonlinear, --object, --family, --link and --prior go with a formula. Set them in the file."
        )
    settings = None
    if not is_model:
        settings = _formula_settings(source, formula, family, link, prior or [])
        settings |= {"nonlinear": nonlinear, "objects": _read_objects(files)}
    options: dict[str, Any] = {"draws": draws, "chains": chains, "seed": seed, "sampler": sampler}
    options["target_accept"] = target_accept
    given: dict[str, Any] = {"--hyper": hyper, "--fixed": fixed, "--by": by, "--checkpoint": checkpoint}
    given |= {"--draws": draws != 1000, "--chains": chains != 4, "--sampler": sampler != "auto"}
    given |= {"--effect": effect, "--means": means}
    method = checked_method(method, given | {"--target-accept": target_accept})
    held = held_values(fixed or [])
    with scheduled(scheduler):
        if by:
            if formula is None or checkpoint is not None or report is not None or effect or means or explain:
                raise ConjugoError(
                    "--by needs a data file, and takes no --checkpoint, --report, --explain, --effect"
                    " or --means."
                )
            what, data = (Path(source), formula) if settings is None else (formula, source)
            fit_segments(what, data, reading, by, out, as_json, **options, **settings or {})
            return
        if is_program:
            model = programs.read_program(source, formula, seed)
        elif settings is None:
            model = _from_file(Path(source), formula, reading)
        else:
            model = _regression(str(formula), open_data(source, reading), settings)
        output.notes(model.encoder.notes)
        if method != "full":
            fit_level(
                model,
                method,
                hyper,
                held,
                draws=draws,
                seed=seed,
                out=out,
                report=report,
                as_json=as_json,
                explain=explain,
            )
            return
        check_predictors(model, [*(effect or []), *(means or [])])
        result = model.fit(
            **options, checkpoint=checkpoint, mapper=None if checkpoint else mapper_for(scheduler)
        )
    questions = [partial(result.effect, name) for name in effect or []]
    questions += [partial(result.means, name) for name in means or []]
    finish(result, as_json, report, out, questions, explain)


def _formula_settings(
    data: str, formula: str | None, family: str | None, link: str | None, priors: list[str]
) -> dict[str, Any]:
    from conjugo.formula.priors import split_prior

    if formula is None or ("~" in data[1:] and "~" not in formula):
        raise ConjugoError('Give the data and then a formula, as in conjugo fit data.csv "y ~ x".')
    given: dict[str, str] = {}
    for name, prior in map(split_prior, priors):
        if given.setdefault(name, prior) != prior:
            raise ConjugoError(f"{name} is given two priors. Keep one.")
    return {"family": family or "normal", "priors": given, "link": link}


def _object_files(given: list[str]) -> dict[str, str]:
    files = {name.strip(): path for name, _, path in (text.partition("=") for text in given)}
    if len(files) < len(given) or not all([*files, *files.values()]):
        raise ConjugoError("Give each --object a name of its own and a file, as in --object A=kinship.csv.")
    return files


def _read_objects(files: dict[str, str]) -> dict[str, Any]:
    from conjugo.formula.objects import object_table

    return {name: object_table(path) for name, path in files.items()}


def _regression(formula: str, data: Any, settings: dict[str, Any]) -> "Model":
    from conjugo.formula import DataWarning, regress

    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return regress(formula, data, **settings)


def _from_file(path: Path, data: str | None, reading: TableOptions) -> "Model":
    from conjugo.cli.model_file import load_model
    from conjugo.formula import DataWarning
    from conjugo.model.partitioned import is_partitioned_table
    from conjugo.tables import read_table

    if is_partitioned_table(data):
        raise ConjugoError(
            f"{path.name} is given its data in memory, and {data!r} is a folder. Leave the folder out, and "
            f"build the model in {path.name} from the columns of dask.dataframe.read_parquet({data!r})."
        )
    table = None if data is None else read_table(data, **reading)
    output.notes(() if table is None else table.notes)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return load_model(path, table)
