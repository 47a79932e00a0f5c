"""Columns against R's model.matrix, which lme4 also applies to the left side of a group term."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import conjugo as cj
from conjugo.formula.design import fill_columns
from conjugo.tables import read_table

pytestmark = [
    pytest.mark.skipif(not shutil.which("Rscript"), reason="Rscript is not installed (Debian: r-base-core)"),
    pytest.mark.filterwarnings("ignore::conjugo.formula.DataWarning"),
]

# `full` codes every factor of every term by all its levels, which is what the formula means to span.
SCRIPT = """
library(splines)
data <- read.csv("data.csv", stringsAsFactors = TRUE)
data$o <- factor(data$o, c("low", "unused", "mid", "high"))
formulas <- readLines("formulas.txt")
for (at in seq_along(formulas)) {
    frame <- model.frame(as.formula(paste("y ~", formulas[at])), data, drop.unused.levels = TRUE)
    terms <- attr(frame, "terms")
    write.csv(model.matrix(terms, frame), paste0(at, ".csv"), row.names = FALSE)
    attr(terms, "factors")[attr(terms, "factors") == 1] <- 2L
    write.csv(model.matrix(terms, frame), paste0(at, "-full.csv"), row.names = FALSE)
}
"""


def make_data(rows=400):
    random = np.random.default_rng(0)
    choices = {"a": list("pqr"), "b": list("uv"), "s": ["No", "Yes"], "t": [False, True], "n": [2, 3, 10]}
    choices |= {"o": ["low", "mid", "high"], "g": list("ABCDE"), "k": range(9)}
    data = pd.DataFrame({name: random.choice(levels, rows) for name, levels in choices.items()})
    data = data.assign(**{name: random.normal(1, 1, rows).round(3) for name in "yxzw"})
    tied = np.where(random.random(rows) < 0.45, 1.0, data.x)
    return data.assign(tied=tied, o=pd.Categorical(data.o, ["low", "unused", "mid", "high"]))


DATA = make_data()
CHOSEN = [
    *["s", "0 + s", "0 + t", "s/x", "x:t", "t*x", "s*t", "0 + s + t", "0 + s:t", "0 + x + t", "a/t", "t/a"],
    *["0 + I(x > 1)", "I(x > 1):z", "0 + (x > 1)", "0 + I(t)", "0 + I(!t)", "0 + I(1*t)", "!t", "t & x > 1"],
    *["I(a == 'p' | t):x", "0 + ifelse(x > 1, TRUE, FALSE)", "0 + ifelse(t, 1, 0)", "I(!x > 1 & t)"],
    *["0 + I(a %in% c('p', 'r'))", "I(n %in% c(2, 10)):x", "I(-k %% 4)", "I(2*k %/% 3)"],
    *["a + b %in% a", "a + (b + x) %in% a", "a/b/x", "(a + b)/x", "a*(b + x)", "x*a - x", "a - 1 + 1"],
    *["(a + b + x + t)^3", "(a + b + x)^2 - a:b", "x:a + b + a + x", "-1 + a", "x - 0", "0 + a*b"],
    *["relevel(a, 2)", "relevel(a, ref='r')", "relevel(factor(n), ref=2)", "relevel(factor(n), ref='3')"],
    *["relevel(o, 3)", "relevel(factor(o), 3)", "relevel(factor(a, levels=c('r', 'q', 'p')), 2)", "o"],
    *["factor(t, levels=c(TRUE, FALSE))", "factor(x > 1, levels=c(TRUE, FALSE))", "as.factor(n)"],
    *[
        "ordered(o)",
        "ordered(k)",
        "as.ordered(n)*b",
        "factor(n, ordered=TRUE)",
        "0 + ordered(n) + ordered(a)",
    ],
    *["ordered(a, levels=c('r', 'p', 'q'))/x", "poly(x, 3)", "poly(x, 2, raw=T):t", "scale(x)*a"],
    *["ns(x, df=4)", "bs(x, df=6)", "ns(tied, df=5)", "bs(tied, df=7)", "bs(tied, df=6, degree=2)"],
    *["bs(x, knots=c(1, 1, 2))", "ns(x, knots=c(0, 1, 1))", "0 + ns(x, 3):b"],
]


def random_formula(seed):
    random = np.random.default_rng(seed)
    pool = ["a", "b", "s", "t", "x", "z", "I(w > 1)", "factor(n)"]
    leaves = list(random.choice(pool, 4, replace=False))

    def grown(depth):
        if not depth or random.random() < 0.2:
            return random.choice(leaves)
        sign = random.choice([" + ", " + ", ":", "*", "/", " %in% "])
        return f"({grown(depth - 1)}{sign}{grown(depth - 1)})"

    power = f" + ({' + '.join(random.permutation(leaves)[:3])})^2" if random.random() < 0.2 else ""
    removed = f" - {leaves[0]}:{leaves[1]}" if random.random() < 0.2 else ""
    return f"{random.choice(['', '0 + '])}{grown(2)} + {grown(1)}{power}{removed}"


RANDOM = [random_formula(seed) for seed in range(150)]
SLOPES = ["t", "0 + t", "0 + s", "0 + t:x", "s/x", "0 + a", "a + x", "0 + x + I(z > 1)", "0 + s + t"]


@pytest.fixture(scope="module")
def from_r(tmp_path_factory):
    folder, formulas = tmp_path_factory.mktemp("r"), [*CHOSEN, *RANDOM, *SLOPES]
    DATA.assign(t=DATA.t.map({True: "TRUE", False: "FALSE"})).to_csv(folder / "data.csv", index=False)
    (folder / "formulas.txt").write_text("\n".join(formulas) + "\n")
    (folder / "matrices.R").write_text(SCRIPT)
    subprocess.run(["Rscript", "--vanilla", "matrices.R"], cwd=folder, check=True, timeout=300)
    return lambda formula, kind="": pd.read_csv(folder / f"{formulas.index(formula) + 1}{kind}.csv")


def matrix(encoder, columns):
    values = fill_columns(columns, encoder.variables, read_table(DATA))
    return pd.DataFrame(values, columns=[column.name for column in columns])


def fixed_matrix(right):
    encoder = cj.regress(f"y ~ {right}", DATA, priors={"coefficients": "Normal(0, 1)"}).encoder
    return matrix(encoder, encoder.parsed.terms[0].all_columns)


def rank(*matrices):
    return np.linalg.matrix_rank(np.hstack(matrices), rtol=1e-9)


def in_common_spelling(name):
    """A column's variables and levels, in any order. Ours leave out the yes of a lone yes/no column."""
    parts = re.sub(r"[][() ]", "", name).lower().split(":")
    return frozenset(re.sub("(true|yes)$", "", part) for part in parts)


@pytest.mark.parametrize("right", CHOSEN)
def test_chosen_formulas_have_the_columns_of_r_in_their_order(from_r, right):
    np.testing.assert_allclose(fixed_matrix(right), from_r(right), atol=1e-9)


def test_random_formulas_have_the_columns_of_r_wherever_those_are_a_basis(from_r):
    alike = 0
    for right in RANDOM:
        ours, theirs, full = fixed_matrix(right), from_r(right), from_r(right, "-full")
        assert rank(ours) == rank(full) == rank(ours, full), right
        if rank(theirs) == theirs.shape[1] == rank(full):
            ours, theirs = (one.rename(columns=in_common_spelling) for one in (ours, theirs))
            assert set(ours) == set(theirs), right
            np.testing.assert_allclose(ours[list(theirs)], theirs, atol=1e-9, err_msg=right)
            terms = [[frozenset(part[0] for part in name) for name in one] for one in (ours, theirs)]
            assert terms[0] == terms[1], right
            alike += 1
    assert alike > len(RANDOM) / 2


@pytest.mark.parametrize("left", SLOPES)
def test_group_terms_have_the_columns_of_r(from_r, left):
    model = cj.regress(f"y ~ ({left} | g)", DATA)
    columns = model.encoder.parsed.terms[1].columns
    np.testing.assert_allclose(matrix(model.encoder, columns), from_r(left), atol=1e-9)
    assert {f"{column.name}|g" for column in columns} <= set(model.structure.reported)
