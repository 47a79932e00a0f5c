from pathlib import Path

import pytest

from conjugo.api import Model
from conjugo.cli import main

FIT = ["fit", "d.csv", "y ~ 1", "--seed", "1"]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d.csv").write_text("y,g\n1,a\n2,a\n4,b\n3,b\n7,b\n")


def status(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(arguments)
    return ending.value.code


def test_fit_and_show_write_the_same_page_even_if_the_diagnostics_fail():
    assert status(*FIT, "--draws", "20", "--out", "fit.nc", "--report", "a.html") == 3
    assert status("show", "fit.nc", "--report", "b.html") == 3
    assert b"Do not rely" in Path("a.html").read_bytes() == Path("b.html").read_bytes()
    assert status("show", "fit.nc", "--report", "fit.nc") == 2


@pytest.mark.parametrize("more", [["absent/r.html"], ["d.csv"], ["x", "--out", "x"], ["r.html", "--by", "g"]])
def test_a_bad_path_is_refused_before_fitting(more, monkeypatch):
    monkeypatch.delattr(Model, "fit")
    assert status(*FIT, "--report", *more) == 2
    assert [path.name for path in Path().iterdir()] == ["d.csv"]
