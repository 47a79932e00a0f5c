"""Whole processes of the command line, imports included."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.calls.models import normal_mixed
from benchmarks.calls.networks import random_network
from benchmarks.calls.timing import Call, python
from benchmarks.calls.tools import visits

_READ = "import sys, pandas; pandas.read_csv(sys.argv[1])"


def _command(*arguments: object) -> partial:
    return partial(python, "-m", "conjugo", *arguments)


def commands(scale: int, folder: Path) -> Iterator[Call]:
    subject, saved = normal_mixed(1000 * scale), folder / "shell.nc"
    subject.rows.to_csv(rows := folder / "rows.csv", index=False)
    subject.later.to_csv(later := folder / "later.csv", index=False)
    fit = _command("fit", rows, subject.formula, "--seed", 1)
    fit("--out", saved)
    asked = {
        "fit --method empirical-bayes": partial(fit, "--method", "empirical-bayes"),
        "fit --out": partial(fit, "--out", folder / "again.nc"),
        "show": _command("show", saved),
        "show --report": _command("show", saved, "--report", folder / "shell.html"),
        "predict": _command("predict", saved, later, "--out", folder / "predicted.csv"),
        "effect": _command("effect", saved, "x"),
        "check": _command("check", saved),
        "loo": _command("loo", saved),
        "loo --kfold 3": _command("loo", saved, "--kfold", 3),
        "compare": _command("compare", saved, folder / "again.nc"),
    }
    for name, work in asked.items():
        yield Call(f"conjugo {name}", work, "conjugo fit", fit)
    visits(10_000 * scale).to_csv(table := folder / "visits.csv", index=False)
    read = "Python reading the file with pandas", partial(python, "-c", _READ, table)
    yield Call("conjugo ab", _command("ab", table, "--by", "variant", "--outcome", "bought"), *read)
    yield Call("conjugo rates", _command("rates", table, "--by", "page", "--events", "bought"), *read)
    random_network(10 * scale).write(network := folder / "network.bif")
    query = _command("network", network, "--query", "v5", "--given", f"v{10 * scale - 1}=a")
    yield Call("conjugo network", query, "Python importing pandas", partial(python, "-c", "import pandas"))
