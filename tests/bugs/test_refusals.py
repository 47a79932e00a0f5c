"""Errors with their places, limits, and mutated programs and data."""

import random
import re
import tracemalloc

import numpy as np
import pytest

import conjugo as cj
from benchmarks.programs import bugs_folder
from conjugo.programs import limits
from conjugo.programs.data import parse_data

DATA = {"y": [1, 0, 2], "x": [0.5, np.nan, 1], "N": 3, "M": np.eye(2)}
STYLES = bugs_folder.examples_in(bugs_folder.Path(bugs_folder.__file__).with_name("styles"))

# The error must point at the @.
FAULTS = [
    ("b <- a +@* 2", "Expected one of"),
    ("b ~ @dnrom(0, 1)", "Did you mean 'dnorm'"),
    ("b ~ @dnorm(0)", r"takes \(mean, tau\)"),
    ("b ~ @dnorm(0, rate = 1)", "rate is given twice, or is not one of"),
    ("b ~ @dnorm(0, -1)", "precision"),
    ("b ~ @dnt(0, 1, 3)", "not supported"),
    ("b ~ @dmnorm(y, M)", "size 3, but the matrix has 2 by 2"),
    ("b <- @cut(a)", "not supported"),
    ("b <- @system(1)", "no function 'system'"),
    ("b <- @exp(x = a)", "may have names"),
    ("b <- @absent", "no relation or variable in the data for 'absent'"),
    ("@sqrt(b) <- a", "link functions are"),
    ("b <- a * @y[4]", "4 is out of range"),
    ("b <- a * @y[1.5]", "whole number"),
    ("b <- @y[a]", "depends on a"),
    ("b <- a * @x[2]", r"x\[2\] is missing"),
    ("b <- a * @y[1, 1]", "2 indices"),
    ("@a ~ dnorm(1, 1)", "defined twice"),
    ("for (i in 1:2) { @b ~ dnorm(0, 1) }", "another iteration"),
    ("@N <- a", "is in the data"),
    ("@b <- c; c <- b + a", "depends on"),
    ("for (i in 1:2) { @b[i] ~ dnorm(b[3 - i], 1) }", "depends on itself"),
    ("@b[1:2] <- y * a", "sizes must match"),
    ("@b <- log(-1)", "not a number"),
    ("for (i in 1:N) { @y[i] ~ dbern(ilogit(a)) }", r"y\[3\] is 2"),
    ("for (i in 1:N) { @y[i] ~ dcat(c(1, 1)) }", r"y\[2\] is 0, but dcat needs a whole number from 1 to 2"),
    ("k ~ dpois(2); for (i in 1:@k) { b[i] <- a }", "fixed by the data"),
    ("@N ~ dsum(exp(a), 1)", "observed sum needs"),
    ("for (i in @1:1e9) { b[i] <- a }", "limit"),
    ("@b[1e9] <- a", "limit"),
    ("b <- @rep(a, 1e9)", "limit"),
]


@pytest.mark.parametrize(("line", "problem"), FAULTS)
def test_an_error_has_its_place(tmp_path, line, problem):
    path = tmp_path / "m.bug"
    path.write_text(f"model {{\n a ~ dnorm(0, 1)\n{line.replace('@', '')}\n}}")
    with pytest.raises(cj.ConjugoError, match=problem) as caught:
        cj.from_bugs(path, DATA)
    assert str(caught.value).startswith(f"m.bug, line 3, column {line.index('@') + 1},")


def test_large_and_deep_programs_are_refused():
    for text in ["exp(" * 5000 + "1" + ")" * 5000, "1" + " + 1" * 200_000]:
        with pytest.raises(cj.ConjugoError, match="limit"):
            cj.from_bugs(f"model {{ a <- {text} }}")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a[] b[]\n1 2\n3\nEND", "line 3.*has 1 values"),
        ("list(n = 1)\na[]\nx\nEND", "line 3.*number or NA"),
        ("a[,0]\n1\nEND", "start at 1"),
        ("a[,999999999]\n1\nEND", "limit"),
        ("list(a = 1)\na[]\n1\nEND", "twice"),
    ],
)
def test_faults_in_a_table(text, problem):
    with pytest.raises(cj.ConjugoError, match=problem):
        parse_data(text, "data.txt")


SPLICES = "0 1e308 0.5 99999 : , ; ( ) [ ] { } ~ <- %*% T( I( for dsum dinterval dmnorm ddirch sum t dim Inf"
TABLES = "list(n = 2, m = structure(.Data = c(1, 2), .Dim = c(1, 2)))\nr[,1] r[,2] k[]\n1 NA 3\n4 5 6\nEND\n"


def mutated(text, generator):
    """With a few tokens dropped, doubled or replaced, mostly by their own kind so that it still parses."""
    tokens = re.findall(r"[\w.]+|<-|\n|\S", re.sub("#.*", "", text))
    for _ in range(generator.randint(1, 2)):
        at = generator.randrange(len(tokens))
        alike = [one for one in tokens + SPLICES.split() if one[:1].isalnum() == tokens[at][:1].isalnum()]
        tokens[at] = generator.choice(["", tokens[at] + " " + tokens[at], *generator.choices(alike, k=12)])
    return " ".join(tokens)


def read_mutant(seed, examples=STYLES):
    """Whether it loads. Any error but conjugo's own fails the test."""
    generator, example = random.Random(seed), examples[seed % len(examples)]
    try:
        cj.from_bugs(mutated(example.program.read_text(), generator) + "\n", example.data())
    except cj.ConjugoError as error:
        assert re.search(r"line \d+, column \d+", str(error))
        return False
    return True


def test_mutated_programs_load_or_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MOST_ELEMENTS", 1_000_000)
    assert cj.from_bugs(STYLES[0].program, STYLES[0].data())
    tracemalloc.start()
    loaded = sum(map(read_mutant, range(56)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < loaded < 56 and peak < 200e6


def test_mutated_tables_load_or_are_refused():
    loaded = 0
    for seed in range(300):
        try:
            loaded += bool(parse_data(mutated(TABLES, random.Random(seed)), "data.txt"))
        except cj.ConjugoError as error:
            assert "data.txt" in str(error)
    assert 0 < loaded < 300
