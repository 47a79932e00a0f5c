"""Every command that reads a table takes the same options."""

from pathlib import Path

import pytest

ROWS = ["a:3:40:1,250", "NA:9:50:2,500", "US:4:30:0,750", "a:-9:20:1,125", "US:8:45:3,500", "NA:5:35:2,250"]
OPTIONS = ["--separator", ":", "--decimal", ",", "--skip", "1", "--missing", "-9", "--keep-totals"]
FIT = ["fit", "DATA", "x ~ g", "--seed", "1"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "\n".join(["g:k:n:x", *ROWS])
    Path("odd.csv").write_text("a:b:c:d\n" + text)
    Path("plain.csv").write_text(text.replace(",", ".").replace(":", ",").replace("-9", ""))


@pytest.mark.parametrize(
    "command",
    [
        FIT,
        ["predict", "f.nc", "DATA"],
        ["rates", "DATA", "--events", "k", "--trials", "n", "--by", "g", "--seed", "1"],
        ["ab", "DATA", "--by", "g", "--events", "k", "--trials", "n"],
    ],
    ids=lambda command: command[0],
)
def test_the_options_give_the_result_of_a_plain_file(invoke, command):
    def run(words, path, *options):
        return invoke(*(path if word == "DATA" else word for word in words), *options).out

    run(FIT, "plain.csv", "--missing", "", "--out", "f.nc")
    expected = run(command, "plain.csv", "--missing", "")
    assert run(command, "odd.csv", *OPTIONS) == expected.replace("plain.csv", "odd.csv") != ""


def test_errors_name_the_options_of_the_shell(invoke):
    assert '--missing "NA"' in invoke("fit", "plain.csv", "x ~ g", status=2).err
    Path("sums.csv").write_text("x,y\n12,7\n31,18\n5,44\n48,69\n")
    assert "use --keep-totals." in invoke("fit", "sums.csv", "y ~ x", status=2).err
