import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import conjugo as cj
from conjugo.network import Network

LABELS = ["[bold]a[/bold]", "=1+1", "<b>c</b>", "d\x1b[31m", "é"]
MODEL = """
import conjugo as cj

def model(data):
    print("building")
    m = cj.Model()
    mu = m.param("mu", cj.Normal(0, 1))
    m.observe("y", cj.Normal(mu, 1), data.y)
    return m
"""


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    x, g = random.normal(size=200).round(4), np.arange(200) % 5
    y = (1 + 2 * x + g + random.normal(size=200)).round(4)
    rows = [f"{y[at]},{x[at]},{LABELS[g[at]]}" for at in range(200)]
    (tmp_path / "d.csv").write_text("\n".join(["y,x,g", *rows]), encoding="utf-8")
    return {"y": y, "x": x, "g": np.array(LABELS)[g]}


@pytest.fixture
def run(invoke, data):
    return invoke


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_json_holds_the_summary_of_the_same_fit_in_python(run, data):
    answer = strict(
        run("fit", "d.csv", "y ~ x + (x|g)", "--seed", "1", "--prior", "x=Normal(0, 3)", "--json").out
    )
    expected = cj.regress("y ~ x + (x|g)", data, priors={"x": cj.Normal(0, 3)}).fit(seed=1).summary()
    assert answer["parameters"].keys() == set(expected.index)
    for name, row in answer["parameters"].items():
        assert (row["mean"], row["sd"]) == pytest.approx((expected["mean"][name], expected["sd"][name]))
    assert answer["priors"]["x"] == "Normal(0, 3)"
    assert answer["diagnostics"]["ok"] and "sigma" in answer["plan"]["sampled"]


def test_text_has_each_part_in_order_and_labels_stay_text(run):
    text = run("fit", "d.csv", "y ~ x + g", "--seed", "1").out
    places = [text.index(part) for part in ("Priors:", "97.5%", "Plan:", "Diagnostics ok")]
    assert places == sorted(places)
    assert "g[[bold]a[/bold]]" in text and r"g[d\x1b[31m]" in text and "\x1b" not in text


def test_standard_input_and_notes(run, monkeypatch):
    rows = "y;x\n1,5;1\n2,5;\n" + "".join(f"{at % 7},5;{at}\n" for at in range(30))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(rows.encode())))
    printed = run("fit", "-", "y ~ x", "--seed", "1", "--json")
    assert printed.err.count("Dropped 1 of 32 rows") == 1
    assert "line 3 of standard input" in strict(printed.out)["notes"][0]


def test_failed_diagnostics_still_print_and_advise_in_options(run):
    printed = run(
        "fit", "d.csv", "y ~ x", "--draws", "20", "--sampler", "nuts", "--seed", "1", "--json", status=3
    )
    assert "--draws" in " ".join(strict(printed.out)["diagnostics"]["problems"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["d.csv"], "then a formula"),
        (["y ~ x", "d.csv"], "then a formula"),
        (["none.csv", "y ~ x"], "no file"),
        (["none.py"], "no file"),
        (["d.csv", "y ~ `\x1b[2J`"], "no column"),
        (["d.csv", "y ~ x", "--family", "poisson"], "line 2 of d.csv"),
        (["d.csv", "y ~ x", "--prior", "Normal(0, 1)"], "needs a name"),
        (["d.csv", "y ~ x", "--prior", "x=Normal(0, 1"], "Write a distribution"),
        (["d.csv", "y ~ x", "--prior", "x=Flat()", "--prior", "x=Normal(0, 1)"], "two priors"),
        (["d.csv", "y ~ x", "--draws", "0"], "draws"),
        (["d.csv", "y ~ x", "--draws", "many"], "--draws"),
        (["d.csv", "y ~ x", "--seed", "-1"], "seed"),
        (["d.csv", "y ~ x", "--sampler", "nut"], "Did you mean 'nuts'"),
        (["d.csv", "y ~ x", "--sheet", "2024"], "not a workbook"),
    ],
)
def test_bad_input(run, arguments, message):
    printed = run("fit", *arguments, status=2)
    assert message in printed.err and "\x1b" not in printed.err and not printed.out


def test_a_python_file(run, data, tmp_path):
    (tmp_path / "m.py").write_text(MODEL)
    printed = run("fit", "m.py", "d.csv", "--seed", "1", "--json")
    mu = strict(printed.out)["parameters"]["mu"]
    assert abs(mu["mean"] - data["y"].sum() / 201) <= 5 * mu["mcse_mean"] + 1e-9
    assert "building" in printed.err
    assert "needs data" in run("fit", "m.py", status=2).err
    (tmp_path / "plain.py").write_text("import conjugo as cj\nm = cj.regress('y ~ x', 'd.csv')")
    assert "sigma" in run("fit", "plain.py", "--seed", "1").out


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (MODEL.replace("data.y", "data['z']"), "Line 8 of m.py: KeyError"),
        (MODEL.replace("return m", "return"), "returned NoneType"),
        ("def model(:", "SyntaxError"),
        ("x = 1", "builds no models"),
    ],
)
def test_a_faulty_python_file(run, tmp_path, source, message):
    (tmp_path / "m.py").write_text(source)
    assert message in run("fit", "m.py", "d.csv", status=2).err


def test_ctrl_c(run, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(cj.Model, "fit", interrupted)
    assert not run("fit", "d.csv", "y ~ x", status=130).out


def test_version_and_the_network_command(run, tmp_path):
    assert run("--version").out == f"conjugo {cj.__version__}\n"
    Network().add("A", ["no", "yes"], [0.8, 0.2]).write(tmp_path / "a.bif")
    assert strict(run("network", "a.bif", "--query", "A", "--json").out)["queries"]["A"][
        "yes"
    ] == pytest.approx(0.2)


COMMAND = ["-m", "conjugo", "fit", "d.csv", "y ~ x + (1|g)", "--seed", "1"]


def test_a_plain_fit_imports_nothing_heavy_and_prints_to_an_ascii_terminal(data):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0 and r"Intercept|g[\xe9]" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"pandas", "scipy.stats", "formulaic", "arviz"}


def test_a_closed_pipe_is_quiet(data):
    with subprocess.Popen(
        [sys.executable, *COMMAND], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        errors = process.stderr.read()
    assert b"Error" not in errors and b"Traceback" not in errors
