import numpy as np
import pytest
from scipy import special

import conjugo as cj

PROGRAM = "model { for (i in 1:N) { y[i] ~ dbin(p, n[i]) } p ~ dbeta(2, 3); odds <- p / (1 - p) }"
DATA = {
    "bug": "N <- 3\ny <- c(1, NA, 4)\nn <- c(5, 5, 6)",
    "txt": "list(N = 3)\ny[] n[]\n1 5\nNA 5\n4 6\nEND",
}


@pytest.mark.parametrize("ending", DATA)
def test_a_program_is_fitted_saved_and_loaded(invoke, tmp_path, monkeypatch, ending):
    monkeypatch.chdir(tmp_path)
    (tmp_path / f"m.{ending}").write_text(PROGRAM)
    (tmp_path / "data.txt").write_text(DATA[ending])
    invoke("fit", f"m.{ending}", "data.txt", "--seed", "1", "--out", "fit.nc")
    fit = cj.load("fit.nc")
    assert fit["p"].mean() == pytest.approx(7 / 16)
    assert fit.evidence().log == pytest.approx(np.log(5 * 15 * special.beta(7, 9) / special.beta(2, 3)))
    assert (fit["y"].draws[..., 2] == 4).all()


def test_a_series_keeps_its_evidence_in_a_file_and_has_a_report(invoke, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    series = "x[1] ~ dnorm(0, 1); for (t in 2:4) { x[t] ~ dnorm(x[t - 1], 1) } y ~ dnorm(x[4], 1)"
    (tmp_path / "m.bug").write_text(f"model {{ {series} }}")
    (tmp_path / "data.R").write_text("y <- 2")
    invoke("fit", "m.bug", "data.R", "--seed", "1", "--out", "fit.nc", "--report", "fit.html")
    found = cj.load("fit.nc").evidence()
    assert abs(found.log + 0.4 + np.log(10 * np.pi) / 2) < 1e-6 + 4.5 * found.error
    assert "x[3]" in (tmp_path / "fit.html").read_text("utf-8")
    invoke("fit", "m.bug", "data.R", "--seed", "1", "--out", "draws.csv")
    assert ",x.4" in (tmp_path / "draws.csv").read_text()
