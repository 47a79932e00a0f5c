"""Writes that fail part of the way, under a limit on the size of files."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import conjugo as cj
from conjugo.native import cached_code

resource = pytest.importorskip("resource")
FIT = ["fit", "d.csv", "y ~ x", "--seed", "1"]
BIF = "variable a { type discrete [ 2 ] { u, v }; }\nprobability ( a ) { table 0.25, 0.75; }\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # the limit would truncate a .pyc file for good
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # and the workers that compile kernels inherit it
    Path("d.csv").write_text("x,y\n" + "".join(f"{i},{i * 7 % 5}\n" for i in range(20)))
    Path("n.bif").write_text(BIF)


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("arguments", "size", "result"),
    [
        ([*FIT, "--out", "old.nc"], 20_000, "sigma"),
        ([*FIT, "--method", "map", "--out", "old.nc"], 100, "sigma"),
        ([*FIT, "--report", "old.html"], 100, "sigma"),
        (["ab", "30/200", "45/200", "--out", "old.csv"], 50, "B"),
        (["network", "n.bif", "--query", "a", "--draw", "old.svg"], 50, "0.75"),
    ],
)
def test_the_results_are_printed_and_the_old_file_is_kept(invoke, arguments, size, result):
    invoke(*arguments)
    before = contents()
    with room_for(size):
        printed = invoke(*arguments, status=2)
    assert result in printed.out
    assert f"Cannot write {arguments[-1]}" in printed.err
    assert contents() == before


def test_a_network_keeps_its_old_file():
    network, before = cj.Network.read("n.bif"), contents()
    with room_for(10), pytest.raises(cj.ConjugoError, match="Cannot write"):
        network.write("n.bif")
    assert contents() == before


@pytest.mark.parametrize(("name", "start"), [("old.png", b"\x89PNG"), ("old.pdf", b"%PDF")])
def test_a_plot_keeps_its_old_file(name, start):
    figure = cj.regress("y ~ x", "d.csv").fit(seed=1).plot("effect", "x")
    figure.savefig(name)
    before = contents()
    with room_for(500), pytest.raises(cj.ConjugoError, match="Cannot write"):
        figure.savefig(name)
    assert contents() == before
    assert before[name].startswith(start)


@pytest.mark.parametrize("kind", ["calibration", "shrinkage"])
def test_other_plots_keep_their_old_files(kind):
    model = cj.Model()
    theta = model.param("theta", cj.Normal(model.param("mu", cj.Normal(0, 5)), 1), shape=3)
    model.observe("y", cj.Normal(theta, 1), [1, 4, 2])
    if kind == "calibration":
        figure = model.calibrate(simulations=20, seed=1).plot()
    else:
        figure = model.ladder(seed=1).plot("theta")
    figure.savefig("old.png")
    before = contents()
    with room_for(500), pytest.raises(cj.ConjugoError, match="Cannot write"):
        figure.savefig("old.png")
    assert contents() == before


def test_the_kernel_cache_leaves_no_part_of_a_file(monkeypatch, capsys):
    monkeypatch.setenv("CONJUGO_CACHE_DIR", "cache")
    with room_for(100):
        assert cached_code("example", [], lambda: bytes(1000)) == bytes(1000)
    assert "CONJUGO_CACHE_DIR" in capsys.readouterr().err
    assert os.listdir("cache") == []


@pytest.mark.parametrize("size", [100, 40_000])
def test_a_checkpoint_goes_on_once_there_is_room(size):
    model, options = cj.regress("y ~ x", "d.csv", family="poisson"), {"sampler": "nuts", "seed": 1}
    expected = model.fit(**options)["x"].draws
    with room_for(size), pytest.raises(cj.ConjugoError, match="Cannot write the checkpoint"):
        model.fit(**options, checkpoint="run.db")
    np.testing.assert_array_equal(model.fit(**options, checkpoint="run.db")["x"].draws, expected)
    assert sorted(contents()) == ["d.csv", "n.bif", "run.db"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_the_fit_is_saved_when_standard_output_is_full():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "conjugo", *FIT, "--out", "f.nc"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith(
        "Error: Cannot write the results to standard output: No space left on device.\n"
    )
    assert "sigma" in cj.load("f.nc")
