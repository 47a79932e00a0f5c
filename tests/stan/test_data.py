"""Files of data, and the command line."""

import json
import random
import tracemalloc

import numpy as np
import pytest

import conjugo as cj
from conjugo.cli import main
from conjugo.programs import r_data
from conjugo.programs.data import ProgramData, parse_data

DUMP = """# as R writes it
"N" <- 3L
x <-
c(1.5, -2e-1, Inf,
  NA)
m <- structure(1:6, .Dim = c(2L, 3L), .Dimnames = list(c("a", "b"), NULL))
`cube` = structure(c(1, 2, 3, 4, 5, 6, 7, 8), dim = c(2, 2, 2)); none <- integer(0)
flags <- c(TRUE, FALSE, 3:1)
"""
LIST = "list(N = 3, m = structure(.Data = c(1, 2, 3, 4, NA, 6), .Dim = c(2, 3)))"
JSON = '{"N": 3, "x": [1.5, "-Inf", "NaN", Infinity], "m": [[1, 2, 3], [4, 5, 6]], "note": {"any": "thing"}}'


def test_a_dump_fills_by_columns():
    data = parse_data(DUMP, "data.R")
    assert data["N"] == 3 and data["none"].shape == (0,) and list(data["flags"]) == [1, 0, 3, 2, 1]
    assert np.array_equal(data["x"], [1.5, -0.2, np.inf, np.nan], equal_nan=True)
    assert data["m"].tolist() == [[1, 3, 5], [2, 4, 6]] and data["cube"][1, 0, 1] == 6


def test_a_vector_with_missing_values_is_one_token():
    text = "x <- c(" + "NA, 1L, TRUE, -Inf, " * 1000 + "FALSE)"
    assert len(list(r_data._parser().lex(text))) == 3
    expected = [*[np.nan, 1, 1, -np.inf] * 1000, 0]
    assert np.array_equal(parse_data(text, "data.R")["x"], expected, equal_nan=True)


def test_a_bugs_list_fills_by_rows_and_one_from_r_by_columns():
    assert np.array_equal(parse_data(LIST, "data")["m"], [[1, 2, 3], [4, np.nan, 6]], equal_nan=True)
    for sizes in ("dim = c(2, 2)", ".Dim = c(2L, 2L)"):
        assert parse_data(f"list(m = structure(c(1, 2, 3, 4), {sizes}))", "data")["m"][0, 1] == 3


def test_json_has_numbers_that_are_not_finite(tmp_path):
    (tmp_path / "data.json").write_text(JSON, "utf-8-sig")
    assert np.array_equal(
        ProgramData(tmp_path / "data.json")["x"], [1.5, -np.inf, np.nan, np.inf], equal_nan=True
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('x <- 1\ny <- system("ls")', "line 2, column 6, at 'system'"),
        ("x <- c(1, 2", "at the end"),
        ("x <- c(1,, 2)", "commas between"),
        ("x <- 1\nx <- 2", "given twice"),
        ("x <- 1:1e12", "limit"),
        ("x <- structure(1:5, .Dim = c(2, 3))", "has 5 numbers"),
        ('{"x": [1, 2,\n]}', "line 2, column 1"),
        ('{"x": [1], "x": [2]}', "given twice"),
        ('{"x": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=range(9),
)
def test_bad_files_are_refused(text, words):
    with pytest.raises(cj.ConjugoError, match=words):
        parse_data(text, "data")


def read_mutant(seed):
    generator = random.Random(seed)
    text = generator.choice([DUMP, LIST, JSON])
    for _ in range(generator.randint(1, 3)):
        at, other = generator.randrange(len(text)), generator.randrange(len(text))
        splice = generator.choice(["", "9" * 30, "-", "e99", "(", "\0", text[other : other + 9], text[other]])
        text = text[:at] + splice + text[at + generator.randint(0, 3) :]
    try:
        data = ProgramData(parse_data(text, "data"))
        return all(data[name].dtype == float for name in data.names if name != "note")
    except cj.ConjugoError:
        return False


def test_mutated_files_are_read_or_refused():
    tracemalloc.start()
    read = sum(map(read_mutant, range(300)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < read < 300 and peak < 100e6


def run(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["fit", "model.stan", *arguments])
    return ended.value.code


def test_the_shell_writes_draws_as_cmdstan_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.stan").write_text(
        """data { matrix[2, 3] m; } parameters { real a; } model { m[1] ~ normal(a, 1); }
        generated quantities { matrix[2, 3] b = m + a; int k = poisson_rng(3); }"""
    )
    (tmp_path / "data.json").write_text(json.dumps({"m": [[1, 3, 5], [2, 4, 6]]}))
    (tmp_path / "data.R").write_text(DUMP)
    assert run("data.json", "--out", "draws.csv", "--draws", "50", "--seed", "1") == 0
    assert "b[1,2]" in capsys.readouterr().out
    header, *rows = (line for line in (tmp_path / "draws.csv").read_text().splitlines() if line[0] != "#")
    assert header.split(",")[:2] == ["lp__", "accept_stat__"]
    assert header.split(",")[7:] == ["a", "b.1.1", "b.2.1", "b.1.2", "b.2.2", "b.1.3", "b.2.3", "k"]
    table = np.loadtxt(rows, delimiter=",")
    assert table[:, 8:14] - table[:, 7:8] == pytest.approx(np.tile(np.arange(1, 7), (200, 1)))
    assert table[:, 0] + 1.5 * (table[:, 7] - 3) ** 2 == pytest.approx(-4 - 1.5 * np.log(2 * np.pi))

    assert run("data.R", "--out", "part_{chain}.csv", "--draws", "50", "--seed", "1") == 0
    assert (tmp_path / "part_4.csv").read_text().splitlines()[-50:] == rows[-50:]
    assert run("data.R", "--out", "fit.nc") == 0 and cj.load("fit.nc")["a"].mean() == pytest.approx(3)
    assert run("data.R", "--by", "g") == run("data.R", "--out", "data.R") == run() == 2
    assert "model.stan, line 1, column 21" in capsys.readouterr().err


def test_labels_are_refused_with_a_remedy_that_a_program_has():
    with pytest.raises(cj.ConjugoError, match="Number them from 1"):
        ProgramData({"g": np.array(["north", "south"])})["g"]
