"""Bad formulas, data and priors end in a message that names the cause."""

import re

import numpy as np
import pytest

import conjugo as cj
from conjugo.formula import DataWarning
from conjugo.formula.priors import read_prior, split_prior

DATA = {
    "y": [1.5, 2.0, 0.0, 4.0, 3.0, 7.0],
    "k": [1, 0, 3, 2, 5, 1],
    "n": [4, 4, 4, 4, 4, 4],
    "x": [0.0, 1.0, 2.0, 3.0, 5.0, 8.0],
    "twice": [1.0, 3.0, 5.0, 7.0, 11.0, 17.0],
    "a": ["p", "q", "r", "p", "q", "r"],
    "one": ["p"] * 6,
    "row": list("abcdef"),
    "flag": ["yes", "no"] * 3,
    "stray": ["1", "2", "3", "four", "5", "6"],
    "empty": [None] * 6,
}


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y", "normal", "needs ~"),
        ("y ~ x +", "normal", "but it ends"),
        ("y ~ dose mg", "normal", "back quotes"),
        ("y ~ x | a", "normal", "needs brackets"),
        ("y ~ twise", "normal", "Did you mean 'twice'"),
        ("y ~ x - twise", "normal", "Did you mean 'twice'"),
        ("y ~ x - offset(k)", "normal", "offset(k) cannot be subtracted"),
        ("y ~ x - (a + offset(k))", "normal", "offset(k) cannot be subtracted"),
        ("y ~ row + x + k", "normal", "such as row, which has 5"),
        ("n | event(k) ~ x", "weibull", "event(k == 2)"),
        ("y ~ x^2", "normal", "I(x^2)"),
        ("y ~ x/100", "normal", "inside I()"),
        ("y ~ y", "normal", "both sides"),
        ("y ~ print(x)", "normal", "can call only"),
        ("y ~ I(x.sum())", "normal", "can call only"),
        ("y ~ {x + 1}", "normal", "'{'"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "normal", "fewer brackets"),
        ("y ~ I(" + "x*" * 500 + "x)", "normal", "nested"),
        (
            "y ~ (x + y + k + n + a + one + row + flag + twice + log(k) + exp(k) + sin(k))^12",
            "normal",
            "terms",
        ),
        ("y ~ log(x)", "normal", "-inf on row 0"),
        ("y ~ I(sqrt(x - 1) > 1)", "normal", "nan on row 0"),
        ("y ~ log(a)", "normal", "must hold numbers"),
        ("y ~ stray", "normal", "'four'"),
        ("y ~ I(a == 'pp')", "normal", "Did you mean 'p'"),
        ("y ~ poly(x, 6)", "normal", "7 distinct values"),
        ("y ~ bs(x, knots=c(20))", "normal", "between 0 and 8"),
        ("y ~ bs(x, fd=4)", "normal", "bs(x, df=, knots=, degree=)"),
        ("y ~ one", "normal", "'p' in every row"),
        ("y ~ n", "normal", "n is constant"),
        ("y ~ x + a + twice", "normal", "twice is collinear with Intercept, x"),
        ("y ~ row + x", "normal", "more coefficients (7) than rows"),
        ("y ~ empty", "normal", "Every row lacks"),
        ("empty ~ x", "normal", "missing"),
        ("n ~ x", "normal", "no variation"),
        ("y ~ (1 | one)", "normal", "one group"),
        ("y ~ (1 | row)", "normal", "cannot be told from sigma"),
        ("y ~ (1 | a) + (x | a)", "normal", "Intercept|a twice"),
        ("y ~ x:(1 | a)", "normal", "interaction"),
        ("y ~ x", "poison", "Did you mean 'poisson'"),
        ("y ~ x", "poisson(probit)", "link log"),
        ("y ~ x", "poisson", "y is 1.5 on row 0"),
        ("y ~ x", "lognormal", "y is 0 on row 2"),
        ("k ~ x", "binomial", "successes/trials"),
        ("k/n ~ x", "binomial", "more than its 4 trials"),
        ("k/n ~ x", "normal", "binomial family"),
        ("k ~ 0", "poisson", "nothing to estimate"),
        ("a ~ x", "bernoulli", "has 3"),
        ("a ~ x", "ordinal", "levels=c('p', 'q', 'r')"),
        ("stray ~ x", "ordinal", "'four'"),
        ("y | cens(flag) ~ x", "normal", "event(flag)"),
        ("y | event(k) ~ x", "normal", "k is 3 on row 2"),
        ("y | weight(k) ~ x", "normal", "Did you mean 'weights'"),
        ("y | weights(k - 1) ~ x", "normal", "at least 0"),
    ],
    ids=lambda value: value[:30],
)
def test_the_message_names_the_cause(formula, family, message):
    with pytest.raises(cj.ConjugoError, match=re.escape(message)):
        cj.regress(formula, DATA, family)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"sigm": "HalfNormal(1)"}, "Did you mean 'sigma'"),
        ({"sd(Intercept|b)": "HalfNormal(1)"}, "Did you mean 'sd(Intercept|a)'"),
        ({"sigma": cj.Normal(0, 1)}, "reaches beyond"),
        ({"sigma": "cauchy(0, 2)"}, "such as Truncated"),
        ({"x": cj.Poisson(1)}, "one continuous number"),
        ({"x": 3}, "Write a distribution"),
        ({"x": "Norml(0, 1)"}, "Did you mean 'Normal'"),
        ({"x": "Normal(0, -1)"}, "sd"),
        ({"x": "Normal(0, 1, 2, 3)"}, "cannot be used"),
        ({"x": "Normal(0, len([1]))"}, "no distribution 'len'"),
        ({"x": "Normal(0, 1).mean()"}, "not a number or a distribution"),
        ({"x": "Normal(0, 9**9**9)"}, "cannot be used"),
        ({"cor": "LKJ(4)"}, "LKJ(eta=2)"),
        ({"cor": cj.LKJ(3, 2)}, "2 x 2"),
    ],
)
def test_bad_priors(priors, message):
    with pytest.raises(cj.ConjugoError, match=re.escape(message)):
        cj.regress("y ~ x + (x | a)", DATA, priors=priors)


def test_the_most_specific_prior_wins():
    priors = {
        "coefficients": "Normal(0, 1)",
        "a": "normal(0, 2)",
        "a[r]": cj.Normal(0, 3),
        "cor": "LKJ(eta=4)",
    }
    priors |= {"sd": "HalfNormal(4)", "sd(x | flag)": "Exponential(rate=1/5)", "Intercept": "Normal(-1, 6)"}
    parameters = cj.regress("y ~ x + a + (x | flag)", DATA, priors=priors).structure.parameters
    assert [parameters[name].distribution.sd() for name in ("x", "a[q]", "a[r]", "Intercept")] == [1, 2, 3, 6]
    assert parameters["sd(Intercept|flag)"].distribution == cj.HalfNormal(4)
    assert parameters["sd(x|flag)"].distribution == cj.Exponential(rate=0.2)
    assert parameters["_cor(Intercept,x|flag)"].distribution == cj.LKJ(2, 4)


def test_a_prior_is_split_where_a_distribution_starts():
    name, text = split_prior("bs(x, df=4)[1] = Truncated(dist=cj.Normal(0, sd=2), low=0)")
    assert (name, read_prior(name, text)) == ("bs(x, df=4)[1]", cj.Truncated(cj.Normal(0, 2), low=0))


def test_a_proper_prior_keeps_a_collinear_column():
    assert "twice" in cj.regress("y ~ x + twice", DATA, priors={"twice": "Normal(0, 1)"}).structure.parameters


def test_rows_are_named_by_their_line_after_others_are_dropped(tmp_path):
    path = tmp_path / "counts.csv"
    path.write_text("k,x\n1,1\n2,\n,3\n4,4\n-1,5\n")
    with pytest.raises(cj.ConjugoError, match=r"k is -1 on line 6 of counts\.csv"):
        cj.regress("k ~ x", path, "poisson")
    with pytest.warns(DataWarning, match=r"Dropped 1 of 5 rows for missing values of x \(1\).*line 3"):
        model = cj.regress("k ~ x", path)
    np.testing.assert_array_equal(model.structure.inputs["k"].value, [1, np.nan, 4, -1])


def test_new_rows_must_be_complete_and_of_known_levels():
    encoder = cj.regress("y ~ x + a", DATA).encoder
    for new, message in [
        ({"x": [1, 2], "a": ["p", "s"]}, "level on row 1"),
        ({"x": [1, None], "a": "p"}, "x is missing on row 1"),
        ({"x": [1]}, "no column 'a'"),
    ]:
        with pytest.raises(cj.ConjugoError, match=message):
            encoder(new)


@pytest.mark.filterwarnings("ignore::conjugo.formula.DataWarning")
def test_scrambled_formulas_build_or_are_refused():
    random = np.random.default_rng(0)
    leaves = [
        *DATA,
        "x",
        "a",
        "k",
        "0",
        "1",
        "2",
        "1e999",
        ".",
        "'p'",
        "TRUE",
        "c()",
        "c(1, 2)",
        "df=3",
        "ref=x",
    ]
    forms = ["{}+{}", "{}-{}", "{}*{}", "{}:{}", "{}/{}", "({})^{}", "({}|{})", "({}||{})", "{}=={}", "-{}"]
    calls = [
        "log",
        "I",
        "factor",
        "bs",
        "ns",
        "poly",
        "scale",
        "offset",
        "pmin",
        "cens",
        "se",
        "Surv",
        "cbind",
    ]
    forms += [f"{name}({inside})" for name in calls for inside in ("{}", "{},{}")] + [
        "factor()",
        "{}|event({})",
        "(1|mm({},{}))",
        "(1|gr({},cov={}))",
        "(1|mm(a,k,weights=cbind({},{})))",
        "({}|p|{})",
        "mvbind({},{})",
    ]

    def grown(depth):
        if not depth or random.random() < 0.3:
            return random.choice(leaves)
        return random.choice(forms[: random.choice([10, len(forms)])]).format(
            grown(depth - 1), grown(depth - 1)
        )

    built = 0
    for _ in range(3000):
        formula = f"{'k' if random.random() < 0.7 else grown(2)} ~ {grown(2)}"
        if random.random() < 0.3:
            formula += f"; {random.choice(['sigma', 'shape', 'y', grown(1)])} ~ {grown(2)}"
        try:
            cj.regress(formula, DATA, random.choice(["normal", "poisson", "binomial", "ordinal", "weibull"]))
            built += 1
        except cj.ConjugoError:
            pass
    assert built > 100
