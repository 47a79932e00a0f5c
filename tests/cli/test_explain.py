import json


def test_fit_and_show_print_the_algebra(invoke, tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{x},{x + x * x % 5}\n" for x in range(20)))
    fit, saved = ("fit", str(tmp_path / "rows.csv"), "y ~ x", "--seed", "1"), str(tmp_path / "fit.nc")
    assert "V' = inv(" in invoke(*fit, "--explain", "--out", saved).out
    assert "V' = inv(" not in invoke("show", saved).out
    found = json.loads(invoke("show", saved, "--explain", "--json").out)["explanation"]
    assert "V' = inv(" in found["text"]
    assert "align*" in found["latex"]
    assert "maximises the log likelihood" in invoke(*fit, "--method", "mle", "--explain").out
