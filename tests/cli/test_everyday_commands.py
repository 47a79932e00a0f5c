import csv
import json

import pytest

import conjugo as cj

LABELS = ["=1+1", "+a", "-b", "@c", "<b>d</b>;=2", "007", "é"]
COLUMNS = ["d.csv", "--events", "y", "--trials", "n", "--by", "g"]


@pytest.fixture
def run(invoke, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{label},{3 + 2 * at},50" for at, label in enumerate(LABELS)]
    (tmp_path / "d.csv").write_text("\n".join(["g,y,n", *rows]), encoding="utf-8")
    return invoke


def test_rates_as_json_equal_the_function(run):
    answer = json.loads(run("rates", *COLUMNS, "--threshold", "0.2", "--seed", "3", "--json").out)
    expected = cj.rates("d.csv", events="y", trials="n", by="g", threshold=0.2, seed=3)
    assert answer["groups"] == {label: expected[label] for label in LABELS}
    assert answer["population"] == expected.population
    assert answer["diagnostics"]["ok"]


def test_ab_from_typed_counts(run):
    answer = json.loads(run("ab", "old=30/200", "new=45/200", "--json").out, parse_constant=pytest.fail)
    assert answer["arms"]["new"]["p_best"] == pytest.approx(0.972215710178, abs=1e-11)
    assert (answer["control"], answer["best"], answer["arms"]["old"]["lift"]) == ("old", "new", None)
    assert "Shipping A" in run("ab", "30/200", "45/200", "--lower-is-better").out


@pytest.mark.parametrize("command", ["rates", "ab"])
def test_labels_stay_text(run, tmp_path, command):
    assert "=1+1" in run(command, *COLUMNS, "--out", "o.csv").out
    with (tmp_path / "o.csv").open(newline="", encoding="utf-8") as file:
        written = {row["g"]: row["events"] for row in csv.DictReader(file)}
    assert written == {"'" * (at < 4) + label: str(3 + 2 * at) for at, label in enumerate(LABELS)}


@pytest.mark.parametrize("command", ["rates", "ab"])
def test_bad_input_names_its_place_and_loses_nothing(run, tmp_path, command):
    (tmp_path / "d.csv").write_text(text := "g,y,n\na,1,5\nb,,5\nc,9,5\n")
    assert "line 4 of d.csv" in run(command, *COLUMNS, status=2).err
    assert "overwrite the data" in run(command, *COLUMNS, "--out", "./d.csv", status=2).err
    assert "no folder" in run(command, *COLUMNS, "--out", "absent/o.csv", status=2).err
    assert "not a workbook" in run(command, *COLUMNS, "--sheet", "x", status=2).err
    assert (tmp_path / "d.csv").read_text() == text


@pytest.mark.parametrize("command", ["rates", "ab"])
def test_a_second_column_is_not_silently_taken_for_the_first(run, command):
    assert "takes one column" in run(command, *COLUMNS, "--by", "n", status=2).err


@pytest.mark.parametrize(
    ("arm", "message"),
    [("3/10.000", "could be 10 or 10000"), ("1.000/5000", "1 or 1000"), ("3/0,500", "not an arm")],
)
def test_typed_counts_that_read_two_ways_are_refused(run, arm, message):
    assert message in run("ab", arm, "5/100", status=2).err


def test_an_arm_that_is_too_small_names_its_lookalike(run, tmp_path):
    (tmp_path / "d.csv").write_text("g,y\nold,1.5\nold,2\nold,4\nOld,3\nnew,1\nnew,2\nnew,7\n")
    assert "('Old', 'old')" in run("ab", "d.csv", "--by", "g", "--outcome", "y", status=2).err
