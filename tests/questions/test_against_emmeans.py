"""Under flat priors a linear model's posterior is R's t distribution, and a large GLM's is nearly normal."""

import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import conjugo as cj

SCRIPT = """
if (!requireNamespace("emmeans", quietly = TRUE)) quit(status = 77)
suppressMessages(library(emmeans))
d <- read.csv("rows.csv", stringsAsFactors = TRUE)
linear <- lm(y ~ arm * smokes + x * arm, d)
logistic <- glm(ill ~ arm + smokes + x, binomial, d[rep(seq_len(nrow(d)), 50), ])
equal <- suppressMessages(emmeans(linear, ~arm))
rows <- regrid(ref_grid(logistic, at = list(x = c(1, 2, 3))))
answers <- list(
  equal = equal, pairs = pairs(equal), cells = emmeans(linear, ~ smokes * arm),
  proportional = suppressMessages(emmeans(linear, ~arm, weights = "proportional")),
  slopes = suppressMessages(emtrends(linear, ~arm, var = "x")),
  chances = emmeans(rows, ~arm), changes = contrast(emmeans(rows, ~arm), "trt.vs.ctrl"))
write.csv(do.call(rbind, Map(function(name, one) {
  s <- summary(one)
  data.frame(name, estimate = s[[attr(s, "estName")]], se = s$SE)
}, names(answers), answers)), row.names = FALSE)
"""


def test_means_pairs_and_slopes_match_emmeans(table, tmp_path):
    if shutil.which("Rscript") is None:
        pytest.skip("R is not installed")
    table.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "script.R").write_text(SCRIPT)
    ran = subprocess.run(["Rscript", "script.R"], cwd=tmp_path, capture_output=True, text=True)
    if ran.returncode == 77:
        pytest.skip("emmeans is not installed")
    assert ran.returncode == 0, ran.stderr
    theirs = pd.read_csv(io.StringIO(ran.stdout))
    flat = {"Intercept": "Flat()", "coefficients": "Flat()"}
    linear = cj.regress("y ~ arm * smokes + x * arm", table, priors=flat | {"sigma": cj.Jeffreys()}).fit(
        seed=1
    )
    logistic = cj.regress("ill | weights(k) ~ arm + smokes + x", table.assign(k=50), "bernoulli", flat).fit(
        seed=1
    )
    grid = table[["smokes"]].drop_duplicates().merge(pd.DataFrame({"x": [1, 2, 3]}), how="cross")
    ours = {
        "equal": linear.means("arm", weights="equal"),
        "pairs": linear.means("arm", weights="equal").pairs(),
        "cells": linear.means(["arm", "smokes"]),
        "proportional": linear.means("arm"),
        "slopes": linear.effect("x", by="arm"),
        "chances": logistic.means("arm", over=grid),
        "changes": logistic.effect("arm", over=grid),
    }
    for name, answer in ours.items():
        found, expected = answer.summary(), theirs[theirs.name == name]
        # 4.5 standard errors in each of 46 comparisons: a false alarm once in 3,000 runs.
        assert (
            np.abs(found["mean"].values - expected.estimate.values) < 4.5 * found["mcse_mean"].values
        ).all(), name
        stretch = 1 if name in ("chances", "changes") else np.sqrt(111 / 109)  # the sd of t on 111 degrees
        error = found["sd"].values / (stretch * expected.se.values) - 1
        assert (np.abs(error) < 4.5 / np.sqrt(2 * np.minimum(found["ess_tail"], found["ess_bulk"]))).all(), (
            name
        )
