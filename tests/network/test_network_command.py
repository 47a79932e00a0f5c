import json

import pytest
import typer
from typer.testing import CliRunner

from conjugo.cli.network import network
from conjugo.errors import ConjugoError
from conjugo.network import Network


@pytest.fixture
def run(tmp_path):
    net = Network().add("A", ["no", "yes"], [0.8, 0.2]).add("B", ["<5", ">=5"], [0.6, 0.4])
    net.add("C", ["no", "yes"], [[1, 0], [0, 1], [0, 1], [0, 1]], parents=["A", "B"]).write(
        tmp_path / "or.bif"
    )
    app = typer.Typer()
    app.command()(network)

    def invoke(line, *more):
        result = CliRunner().invoke(
            app, [str(tmp_path / "or.bif"), *line.split(), *more], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in line else result.stdout

    return invoke


def test_queries(run):
    answer = run("--query A --query A,B --given C=yes --explain --json")
    assert answer["queries"]["A"]["yes"] == pytest.approx(0.2 / 0.52)
    assert answer["queries"]["A,B"]["no,>=5"] == pytest.approx(0.32 / 0.52)
    assert answer["probability_of_evidence"] == pytest.approx(0.52)
    assert answer["explanation"]["states"] == {"A": "no", "B": ">=5"}
    assert run("--query A --given C=yes --given B=>=5").splitlines()[:3] == [
        "P(A | C=yes, B=>=5)",
        "  no   0.8",
        "  yes  0.2",
    ]
    assert "with probability 0.48\n  A  no" in run("--explain")
    assert run("--given C=no") == "P(C=no) = 0.48\n"


def test_d_separation(run):
    assert run("--d-separated A B") == "A and B are d-separated given nothing.\n"
    assert "Open path: A -> C <- B" in run("--d-separated A B --given C=yes")
    assert run("--d-separated A B --given C --json")["d_separation"]["d_separated"] is False


def test_listing_and_drawing(run, tmp_path):
    assert "C (no, yes) <- A, B" in run("")
    assert run("--json")["variables"]["C"] == {"states": ["no", "yes"], "parents": ["A", "B"]}
    run("--given C --draw", str(tmp_path / "or.svg"))
    assert (tmp_path / "or.svg").read_text().count('class="node observed"') == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--query Z", "no variable 'Z'"),
        ("--query A --given Z=1", "no variable 'Z'"),
        ("--query A --given C", "needs a state"),
        ("--query A --given C=yess", "Did you mean 'yes'"),
        ("--query A --given C=yes --given C=no", "both"),
        ("--query B --given A=yes --given C=no", "probability zero"),
        ("--given A=yes --given C=no --json", "probability zero"),
        ("--draw a.png", "svg"),
    ],
)
def test_bad_input(run, line, message):
    with pytest.raises(ConjugoError, match=message):
        run(line)
