"""What is wrong or not supported gets an error with its place, and nothing else escapes."""

import random
import re
import tracemalloc

import pytest

import conjugo as cj
from conjugo.programs import limits
from support.stan_programs import RandomLoops, refusal

HEAD = "data { int N; vector[N] y; array[N] int k; }\nparameters { real a; vector[2] v; }\nmodel {\n"
DATA = {"N": 3, "y": [1.5, 2, 3], "k": [1, 2, 5]}

# The @ marks the place that the error must name.
FAULTS = {
    "a ~ normal(0, 1) @}": "Expected one of",
    "a ~ normal(0, 1); @$": "not allowed",
    "@/* open": "never ends",
    "a ~ @nromal(0, 1);": "Did you mean 'normal'",
    "target += @exq(a);": "Did you mean 'exp'",
    "target += @b;": "no variable 'b'",
    "a ~ @normal(0);": "takes 3 arguments",
    "y ~ @normal(v, 1);": "sizes must match, but are 3 and 2",
    "y ~ @poisson(a);": "must be an int",
    "k ~ @bernoulli_logit(a);": "k is 2",
    "k ~ @categorical_logit(v);": "from 1 to 2",
    "y ~ @normal(a, -1);": "positive",
    "for (n in 1:N) target += @v[k[n]];": "index 5 is out of range, as v has size 2",
    "target += @v[0];": "index 0 is out of range",
    "target += @v[1.5];": "must be an int",
    "target += @v[1, 1];": "2 indices",
    "target += v * @v;": "cannot be applied to (vector, vector)",
    "target += v + @v';": "cannot combine a vector and a row_vector",
    "target += N / @0;": "divided by zero",
    "@y[1] = 2;": "y is data",
    "@a = 2;": "a is a parameter",
    "for (n in 1:N) @n = 2;": "counter of a loop",
    "int n; @n = 1.5;": "an int, but the right side is a real",
    "vector[3] @w = v;": "size 3, but the right side has 2",
    "real @a;": "declared already",
    "int n; target += @y[n];": "not been given a value",
    "real x; @target += x;": "never assigned",
    "vector[N - 4] @w;": "at least 0",
    "real x = a; @while (x < 1) x *= 2;": "depends on parameters",
    "@for (n in 1:(a > 0)) target += a;": "depends on parameters",
    "int n = 2; @for (i in 1:n) n += 1;": "sets its end",
    "target += @normal_rng(0, 1);": "Only transformed data",
    "@break;": "not in a loop",
    '@reject("N is ", N);': "N is 3",
    "@tuple(real, real) t;": "not supported",
    "real s; real t; (@s, t) = (1, 2);": "Tuples are not supported",
    "target += @bessel_first_kind(1, a);": "not supported",
    "target += @target();": "not supported",
    '@#include "other.stan"': "cannot read files",
    "@for (n in 1:2000000000) target += a;": "limit is 20,000,000",
    "matrix[100000, 100000] @m;": "limit is 50,000,000",
    "target += sum(rep_vector(a, 40000) * @rep_row_vector(a, 40000));": "limit is 50,000,000",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_its_place(fault):
    message = refusal(HEAD + fault.replace("@", "") + "\n}", DATA)
    assert f"line 4, column {fault.index('@') + 1}, " in message and FAULTS[fault] in message


DECLARATIONS = [
    ("int<lower=0> x;", -1, "x is -1, but must be at least 0"),
    ("array[2, 2] real<upper=1> x;", [[0, 1], [2, 0]], "x[2, 1] is 2, but must be at most 1"),
    ("vector<lower=0>[2] x;", [1, None], "x[2] is nan"),
    ("array[2] int x;", [1, 2.5], "x[2] is 2.5, but must be an int"),
    ("vector[3] x;", [1, 2], "declared with size 3, but has 2"),
    ("matrix[2, 3] x;", [[1, 2]] * 3, "2 by 3, but has 3 by 2"),
    ("array[2] simplex[2] x;", [[0.5, 0.5], [0.5, 0.6]], "x[2] is [0.5, 0.6]"),
    ("ordered[2] x;", [2, 1], "increasing"),
    ("cov_matrix[2] x;", [[1, 2], [2, 1]], "positive definite"),
    ("real x;", "seven", "not numbers"),
    ("real X;", 1, "Did you mean 'x'"),
]


@pytest.mark.parametrize(("declaration", "value", "words"), DECLARATIONS)
def test_data_that_break_a_declaration_are_named(declaration, value, words):
    message = refusal(f"data {{ {declaration} }} parameters {{ real a; }}", {"x": value})
    assert words in message and "line 1" in message


def test_includes_stay_below_the_programs_folder(tmp_path):
    folder = tmp_path / "model"
    (folder / "parts").mkdir(parents=True)
    (tmp_path / "outside.stan").write_text("real a;")
    (folder / "link.stan").symlink_to(tmp_path / "outside.stan")
    (folder / "parts" / "good.stan").write_text("// the parameter\nreal a;")
    (folder / "parts" / "bad.stan").write_text("\n\n  real a b;")
    (folder / "loop.stan").write_text("#include loop.stan")

    def including(name):
        (folder / "main.stan").write_text(f"parameters {{\n#include {name}\n}}\n/*\n#include absent.stan\n*/")
        return folder / "main.stan"

    assert list(cj.from_stan(including('"parts/good.stan"')).structure.parameters) == ["a"]
    assert "parts/bad.stan, line 3, column 10" in refusal(including("<parts/bad.stan>"))
    for name in ("../outside.stan", "link.stan"):
        assert "main.stan, line 2, column 1, in #include" in refusal(including(name))
        assert "outside the program's folder" in refusal(including(name))
    assert "no file" in refusal(including(tmp_path / "outside.stan"))
    assert "includes itself" in refusal(including("loop.stan"))


def test_programs_past_a_limit_are_refused(monkeypatch):
    assert "nested more than" in refusal(
        "parameters { real a; } model { target += " + "exp(" * 3000 + "a" + ")" * 3000 + "; }"
    )
    assert "characters" in refusal("model { }" + " " * limits.MOST_CHARACTERS)
    endless = "functions { real f(real x) { return f(x) + f(x); } } transformed data { real x = f(1); }"
    assert "more than 50 deep" in refusal(endless)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MOST_REPEATS", 100)
        assert "not ended after 100" in refusal("transformed data { while (1) { } }")
    monkeypatch.setattr(limits, "MOST_STEPS", 3000)
    assert "one at a time" in refusal("transformed data { while (1) { } }")
    assert "one at a time" in refusal("parameters { real a; } model { while (1) target += a; }")
    doubling = "functions { real f(int n) { return n ? f(n - 1) + f(n - 1) : 1; } }"
    doubling += "transformed data { real x = f(40); }"
    assert "one at a time" in refusal(doubling)


def test_a_long_sum_is_not_deep():
    model = cj.from_stan("parameters { real a; } transformed parameters { real b = a" + " + a" * 400 + "; }")
    assert model.structure.derived["b"].variables == {"a"}


SEED_PROGRAM = """
    functions { vector f(vector x, int n) { if (n > 1) return x[1:n]; return rep_vector(sum(x), 1); } }
    data { int<lower=1> N; vector[N] y; array[N] int<lower=1> k; }
    transformed data { matrix[N, N] K = gp_exp_quad_cov(to_array_1d(y), 1, 2) + identity_matrix(N); }
    parameters { real<lower=0> s; simplex[5] p; cholesky_factor_corr[N] L; ordered[N] v; }
    transformed parameters { vector[N] mu = diag_pre_multiply(exp(v), L) * y + K \\ v; }
    model {
      s ~ normal(0, 1) T[0, ]; L ~ lkj_corr_cholesky(2); k ~ categorical(p); y ~ multi_normal(mu, K * s);
      for (n in 1:N) target += log_mix(p[1], normal_lpdf(y[n] | v[1], s),
        cauchy_lpdf(y[n] | sum(f(v, n)), 1));
    }
    generated quantities { array[N] int z = poisson_rng(exp(v)); real top = max(append_row(mu, p[z[1]])); }"""
SPLICES = "0 -1 1e308 2147483647 0.5 N y k v L p K : , ; ( ) [ ] { } ' * int real vector matrix array if for"


def mutated(text, generator):
    """With a few tokens dropped, doubled or replaced, mostly by their own kind so that it still parses."""
    tokens = re.findall(r"[\w.]+|[-+<>=!]=|&&|\S", text)
    for _ in range(generator.randint(1, 2)):
        at = generator.randrange(len(tokens))
        alike = [one for one in tokens + SPLICES.split() if one[:1].isalnum() == tokens[at][:1].isalnum()]
        tokens[at] = generator.choice(["", tokens[at] + " " + tokens[at], *generator.choices(alike, k=8)])
    return " ".join(tokens)


def read_mutant(seed):
    """Whether it loads. Any error but conjugo's own fails the test."""
    generator, case = random.Random(seed), RandomLoops(seed)
    text, data = (case.stan, case.data) if seed % 4 == 0 else (SEED_PROGRAM, DATA)
    try:
        cj.from_stan(mutated(text, generator) + " // {", data)
    except cj.ConjugoError as error:
        assert re.search(r"line \d+, column \d+", str(error))
        return False
    return True


def test_mutated_programs_load_or_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 20_000)
    assert cj.from_stan(SEED_PROGRAM, DATA).structure.observations
    tracemalloc.start()
    loaded = sum(map(read_mutant, range(60)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < loaded < 60 and peak < 200e6
