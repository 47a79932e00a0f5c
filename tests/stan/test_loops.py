"""Loops give what running them in order would, in a graph whose size does not depend on the rows."""

import re
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo import ir
from support.stan_programs import SIZE, RandomLoops, compiled, log_density, node_count, quantity


def density_of(quantities):
    return sum(np.sin(value).sum() for value in quantities.values())


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_loops_match_plain_python(first):
    for seed in range(first, first + 20):
        case, point = RandomLoops(seed), np.random.default_rng(seed).normal(size=SIZE)
        model, expected = cj.from_stan(case.stan, case.data), case.expected(point)
        found = ir.evaluate([model.structure.quantity(name) for name in expected], {"p": point})
        for name, value in zip(expected, found, strict=True):
            assert value == pytest.approx(expected[name], abs=1e-9), case.stan
        if seed % 10 == 0:
            steps = 1e-6 * np.eye(SIZE)
            slopes = [
                density_of(case.expected(point + h)) - density_of(case.expected(point - h)) for h in steps
            ]
            assert compiled(model, "p", point)[1] == pytest.approx(np.array(slopes) / 2e-6, abs=1e-5), (
                case.stan
            )


def test_random_loops_on_data_alone_match_plain_python():
    for seed in range(60):
        case, point = RandomLoops(seed), np.random.default_rng(seed).normal(size=SIZE)
        text = case.stan.partition("model {")[0].replace("transformed parameters", "generated quantities")
        model = cj.from_stan(re.sub(r"}\s*parameters {", "", text), case.data | {"p": point})
        for name, value in case.expected(point).items():
            assert quantity(model, name) == pytest.approx(value, abs=1e-9), case.stan


HEAD = """data { int N; int G; array[G] int sizes; array[N] int g; array[N] int previous; vector[N] y; }
    parameters { real a; }"""


def _recurrence(y, previous, a):
    x = np.zeros(len(y) + 1)
    for n, before in enumerate(previous, 1):
        x[n] = a * x[before] + y[n - 1]
    return np.sin(x).sum()


def _chain(y, a):
    return _recurrence(y, np.arange(len(y)), a)


# Each has the model block's text, and its log density from the data and the parameter a.
IDIOMS = {
    "a position in ragged data": (
        """int at = 1;
        for (k in 1:G) { segment(y, at, sizes[k]) ~ normal(a * k, 1); at += sizes[k]; }""",
        lambda y, g, a, **_: stats.norm.logpdf(y, a * g).sum(),
    ),
    "ragged local variables": (
        """int last = 0;
        for (k in 1:G) {
          int first = last + 1; vector[sizes[k]] r;
          last = first + sizes[k] - 1; r = y[first:last] - a;
          target += square(sum(r)) + dot_self(r);
        }""",
        lambda y, g, a, **_: (np.bincount(g, y - a) ** 2).sum() + ((y - a) ** 2).sum(),
    ),
    "sums by group": (
        """vector[G] s = rep_vector(0, G);
        for (n in 1:N) s[g[n]] = s[g[n]] + a * y[n];
        target += sum(sin(s));""",
        lambda y, g, a, **_: np.sin(np.bincount(g, a * y)).sum(),
    ),
    "a while loop": (
        "int n = 1; while (n <= N) { if (y[n] > 0) target += a * y[n]; n += 1; }",
        lambda y, a, **_: a * y[y > 0].sum(),
    ),
    "a counter under a condition": (
        "int k = 0; for (n in 1:N) if (y[n] > 0) { k += 1; target += a * y[k]; }",
        lambda y, a, **_: a * y[: (y > 0).sum()].sum(),
    ),
    "a recurrence in an array": (
        """vector[N] x; x[1] = y[1];
        for (n in 2:N) x[n] = a * x[n - 1] + y[n];
        target += sum(sin(x));""",
        lambda y, a, **_: _chain(y, a),
    ),
    "a recurrence in a number": (
        "real x = 0; for (n in 1:N) { x = a * x + y[n]; target += sin(x); }",
        lambda y, a, **_: _chain(y, a),
    ),
    "series of unlike lengths, end to end": (
        """vector[N] x;
        for (n in 1:N) x[n] = (previous[n] ? a * x[previous[n]] : 0) + y[n];
        target += sum(sin(x));""",
        lambda y, previous, a, **_: _recurrence(y, previous, a),
    ),
}


def rows(count):
    """One group has half the rows, and the others have from 0 to a few."""
    generator, groups = np.random.default_rng(count), count // 5
    g = np.sort(np.append(generator.integers(1, groups, count // 2), [groups] * (count // 2)))
    previous = np.where(np.append(True, np.diff(g) > 0), 0, np.arange(count))
    data = {"N": count, "G": groups, "g": g, "sizes": np.bincount(g)[1:], "previous": previous}
    return data | {"y": generator.normal(size=count)}


@pytest.mark.parametrize("idiom", IDIOMS)
def test_the_graph_does_not_grow_with_the_rows_and_memory_grows_in_proportion(idiom):
    body, twin = IDIOMS[idiom]
    text, nodes, peaks = f"{HEAD} model {{ {body} }}", [], []
    assert log_density(cj.from_stan(text, rows(50)), a=0.3) == pytest.approx(twin(**rows(50), a=0.3))
    for data in rows(100), rows(1000):
        tracemalloc.start()
        nodes.append(node_count(cj.from_stan(text, data)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert max(nodes) < 80 and abs(nodes[1] - nodes[0]) < 10
    assert peaks[1] < 15 * peaks[0]


def test_loops_around_a_recurrence_run_side_by_side():
    model = cj.from_stan(
        """parameters { vector[7] a; } transformed parameters {
          matrix[7, 30] x;
          for (j in 1:7) { x[j, 1] = 1; x[j, 2] = a[j];
            for (t in 3:30) x[j, t] = sin(x[j, t - 1] - x[j, t - 2]); }
        }"""
    )
    (loop,) = (node for node in ir.walk([model.structure.derived["x"]]) if node.op == "scan")
    expected = [np.ones(7), np.arange(7.0)]
    while len(expected) < 30:
        expected.append(np.sin(expected[-1] - expected[-2]))
    assert loop.attr.length == 28
    assert quantity(model, "x", a=np.arange(7.0)) == pytest.approx(np.transpose(expected))


def test_functions_return_early_recurse_and_give_results_of_any_size():
    model = cj.from_stan(
        """functions {
          int factorial(int n) { if (n < 2) return 1; return n * factorial(n - 1); }
          real folded(real x) { if (x < 0) return -x; else if (x > 2) return 2; return x; }
          vector powers(real x, int n) { if (n == 1) return [x]';
            return append_row(x, x * powers(x, n - 1)); }
          real twice(real x) { return 2 * x; }
          vector twice(vector x) { return 3 * x; }
        }
        parameters { vector[4] a; }
        transformed parameters {
          vector[4] x;
          for (n in 1:4) x[n] = factorial(n) + folded(a[n]) + sum(twice(powers(a[n], n))) + twice(n);
        }"""
    )
    a, n = np.array([-1.5, 0.5, 3, 1.25]), np.arange(1, 5)
    sums = [sum(value**k for k in range(1, count + 1)) for value, count in zip(a, n, strict=True)]
    assert quantity(model, "x", a=a) == pytest.approx(
        np.cumprod(n) + [1.5, 0.5, 2, 1.25] + 3 * np.array(sums) + 2 * n
    )


def test_an_index_from_parameters_that_is_out_of_range_gives_nan():
    model = cj.from_stan(
        """parameters { real a; }
        generated quantities { real picked = {4.0, 5}[a > 1 ? 3 : 2];
          vector[2] set = [0, 0]'; set[a > 1 ? 3 : 2] = 7; }"""
    )
    assert quantity(model, "picked", a=0) == 5 and list(quantity(model, "set", a=0)) == [0, 7]
    assert np.isnan(quantity(model, "picked", a=2)) and np.isnan(quantity(model, "set", a=2)).all()


def test_equations_and_shared_sums():
    model = cj.from_stan(
        """functions {
          vector decay(real t, vector x, real rate) { return -rate * x; }
          real part(array[] real some, int first, int last, real a) { return a * sum(some) + last - first; }
          vector shard(vector shared, vector own, data array[] real x, data array[] int n) {
            return (shared[1] * own)[1:n[1]];
          }
        }
        parameters { real a; }
        transformed parameters {
          vector[2] left;
          real total = reduce_sum(part, {1.0, 2, 4}, 1, a);
          vector[3] joined = map_rect(shard, [a]', {[1, 2]', [3, 4]'}, {{0.0}, {0.0}}, {{1}, {2}});
          for (j in 1:2) left[j] = ode_rk45(decay, [3]', 0, {1.0, j + 1}, a * j)[2, 1];
        }"""
    )
    assert quantity(model, "left", a=0.5) == pytest.approx(3 * np.exp([-1, -3]), rel=1e-5)
    assert quantity(model, "total", a=0.5) == 5.5 and list(quantity(model, "joined", a=0.5)) == [0.5, 1.5, 2]


def test_conditions_on_what_a_loop_has_found_do_not_take_the_rows_in_turn():
    """In turn, these rows would pass the limit on steps."""
    program = """
        data { int N; array[N, 6] int seen; }
        transformed data {
          array[N] int first = rep_array(7, N);
          for (i in 1:N) for (k in 1:6) if (seen[i, k] && k < first[i]) first[i] = k;
        }
        generated quantities { array[N] int found = first; }"""
    seen = np.random.default_rng(0).random((30_000, 6)) < 0.3
    model = cj.from_stan(program, {"N": len(seen), "seen": seen})
    assert np.array_equal(quantity(model, "found"), np.where(seen.any(1), seen.argmax(1) + 1, 7))


def test_a_branch_that_would_fail_where_it_is_not_taken():
    program = """
        transformed data {
          vector[4] x = [3, 1, 4, 2]'; real top = 0; real total = 0;
          for (i in 1:4) if (x[i] > top) { top = x[i]; total += x[i + 1]; }
        }
        generated quantities { real found = total + 10 * top; }"""
    assert quantity(cj.from_stan(program), "found") == 43


@pytest.mark.parametrize("term", ["x[j, m] * w[i - j]", "x[i - j, m] * w[j]", "log(x[j, m]) * r[i - j, 1]"])
def test_a_renewal_equation_reads_its_past_without_tables_of_indices(term):
    """Slots beyond the past hold zeros, whose logarithm must not reach the gradient."""
    program = f"""data {{ vector[30] w; }} parameters {{ matrix[30, 2] r; }}
        model {{
          matrix[30, 2] x = r;
          for (m in 1:2) for (i in 4:30) {{
            real c = 0;
            for (j in 1:i - 1) c += {term};
            x[i, m] = 1 + r[i, m] * square(sin(c / 30));
          }}
          target += sum(x);
        }}"""
    generator = np.random.default_rng(0)
    w, r, direction = generator.random(30), 0.5 + generator.random((30, 2)), generator.normal(size=(30, 2))

    def expected(r):
        x = r.copy()
        for i in range(3, 30):
            c = r[:i, 0][::-1] @ np.log(x[:i]) if "log" in term else w[:i][::-1] @ x[:i]
            x[i] = 1 + r[i] * np.sin(c / 30) ** 2
        return x.sum()

    model = cj.from_stan(program, {"w": w})
    value, slopes = compiled(model, "r", r.reshape(-1))
    slope = (expected(r + 1e-6 * direction) - expected(r - 1e-6 * direction)) / 2e-6
    assert value == pytest.approx(expected(r)) and slopes @ direction.reshape(-1) == pytest.approx(slope)
    (scan,) = (node for node in ir.walk([model.structure.log_joint]) if node.op == "scan")
    steps = ir.walk(scan.attr.results)
    assert not any(node.op == "take" and node.args[1].variables for node in steps)
