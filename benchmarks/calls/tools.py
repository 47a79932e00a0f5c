"""The calls that need no fit, each beside a peer. `scale` is 1 for the small input and 100 for the large."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import conjugo as cj
from benchmarks.calls.models import binary_mixed, normal_mixed
from benchmarks.calls.timing import Call


def visits(count: int) -> pd.DataFrame:
    random = np.random.default_rng(count)
    page = random.integers(count // 100, size=count)
    bought = random.binomial(1, random.beta(4, 16, count // 100)[page])
    return pd.DataFrame(
        {
            "day": (np.datetime64("2024-01-01") + random.integers(365, size=count)).astype(str),
            "variant": random.choice(["old", "new", "blue"], count),
            "page": np.char.add("page ", page.astype(str)),
            "bought": bought,
            "revenue": (bought * random.lognormal(3, 1, count)).round(2),
            "seconds": random.normal(20, 3, count),
        }
    )


def _every_column(path: Path) -> object:
    """Columns are interpreted when they are first used."""
    table = cj.read_table(path)
    return [
        table.numbers(name) if table.kind(name) == "number" else table.coded(name) for name in table.columns
    ]


def tables(scale: int, folder: Path) -> Iterator[Call]:
    frame = visits(10_000 * scale)
    frame.to_csv(text := folder / "visits.csv", index=False)
    frame.to_parquet(parquet := folder / "visits.parquet")
    frame[: 300 * scale].to_excel(book := folder / "visits.xlsx", index=False)
    yield Call("read_table, CSV", partial(_every_column, text), "pandas", partial(pd.read_csv, text))
    yield Call(
        "read_table, Parquet", partial(_every_column, parquet), "pandas", partial(pd.read_parquet, parquet)
    )
    yield Call("read_table, Excel", partial(_every_column, book), "pandas", partial(pd.read_excel, book))


def _simulated_test(frame: pd.DataFrame) -> object:
    """The usual recipe: totals by arm, and 100,000 draws of each rate."""
    totals = frame.groupby("variant")["bought"].agg(["sum", "size"])
    events, trials = totals["sum"].to_numpy(), totals["size"].to_numpy()
    draws = np.random.default_rng(0).beta(1 + events, 1 + trials - events, (100_000, len(totals)))
    return np.bincount(draws.argmax(1)), (draws.max(1)[:, None] - draws).mean(0), np.quantile(draws, 0.5, 0)


def _rates_by_scipy(frame: pd.DataFrame) -> object:
    """A beta-binomial by maximum likelihood, then each group's interval and 4,000 draws of the ranks."""
    from scipy import optimize, stats

    totals = frame.groupby("page")["bought"].agg(["sum", "size"])
    events, trials = totals["sum"].to_numpy(), totals["size"].to_numpy()
    found = optimize.minimize(lambda x: -stats.betabinom.logpmf(events, trials, *np.exp(x)).sum(), [0, 0])
    posterior = stats.beta(np.exp(found.x[0]) + events, np.exp(found.x[1]) + trials - events)
    ranks = posterior.rvs((4000, len(events)), 0).argsort(1).argsort(1)
    return posterior.interval(0.95), np.quantile(ranks, [0.025, 0.5, 0.975], 0)


def experiments(scale: int, _: Path) -> Iterator[Call]:
    frame = visits(10_000 * scale)
    for outcome in ("bought", "revenue"):
        test = partial(cj.ab, frame, by="variant", outcome=outcome)
        yield Call(
            f"ab, {outcome}", lambda t=test: repr(t()), "pandas, NumPy", partial(_simulated_test, frame)
        )
    shrink = partial(cj.rates, frame, events="bought", by="page", seed=1)
    yield Call("rates", lambda: shrink().to_frame(), "SciPy", partial(_rates_by_scipy, frame))


def _row_by_row(tosses: list[int]) -> object:
    m = cj.Model()
    m.observe("y", cj.Bernoulli(m.param("p", cj.Beta(1, 1))), tosses[:2])
    fit, means = m.fit(), []
    for toss in tosses[2:]:
        fit = fit.update({"y": toss})
        means.append(fit["p"].mean())
    return means


def _row_by_row_in_scipy(tosses: list[int]) -> object:
    from scipy import stats

    return [stats.beta(1 + heads, 2 + at - heads).mean() for at, heads in enumerate(np.cumsum(tosses))][2:]


def updates(scale: int, _: Path) -> Iterator[Call]:
    tosses = np.random.default_rng(scale).integers(2, size=2 + 100 * scale).tolist()
    peer = "SciPy's beta", partial(_row_by_row_in_scipy, tosses)
    yield Call("update, a row at a time", partial(_row_by_row, tosses), *peer)


def _mixture_by_em(y: np.ndarray, starts: int | None) -> object:
    m = cj.Model()
    w = m.param("w", cj.Dirichlet([1, 1, 1]))
    mu, sd = m.param("mu", cj.Normal(0, 10), shape=3, ordered=True), m.param("sd", cj.HalfNormal(5), shape=3)
    m.observe("y", cj.Mixture(w, [cj.Normal(mu[k], sd[k]) for k in range(3)]), y)
    return repr(m.em(starts=starts))


def _mixture_by_sklearn(y: np.ndarray) -> object:
    from sklearn.mixture import GaussianMixture

    return GaussianMixture(3, tol=1e-8, max_iter=10_000, random_state=0).fit(y[:, None])


def _logistic_by_statsmodels(rows: pd.DataFrame) -> object:
    from statsmodels.formula.api import logit

    return logit("y ~ x + arm", rows).fit(disp=False).summary()


def _mixed_by_statsmodels(rows: pd.DataFrame) -> object:
    from statsmodels.formula.api import mixedlm

    return mixedlm("y ~ x + arm", rows, groups=rows["g"]).fit(reml=False).summary()


def estimates(scale: int, _: Path) -> Iterator[Call]:
    binary, normal = binary_mixed(1000 * scale).rows, normal_mixed(1000 * scale)
    yield Call(
        "mle, logistic",
        lambda: repr(cj.regress("y ~ x + arm", binary, "bernoulli").mle()),
        "statsmodels",
        partial(_logistic_by_statsmodels, binary),
    )
    yield Call(
        "empirical_bayes, normal mixed",
        lambda: repr(normal.build().empirical_bayes()),
        "statsmodels",
        partial(_mixed_by_statsmodels, normal.rows),
    )
    random = np.random.default_rng(scale)
    y = random.normal(random.choice([-3, 0, 4], 1000 * scale, p=[0.3, 0.5, 0.2]))
    peer = "scikit-learn, one start", partial(_mixture_by_sklearn, y)
    yield Call("em, mixture", partial(_mixture_by_em, y, None), *peer)
    yield Call("em, one start", partial(_mixture_by_em, y, 1), *peer)
