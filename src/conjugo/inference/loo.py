"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from conjugo import ir
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.errors import ConjugoError
from conjugo.graphs.nodes import printable
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Structure
from conjugo.model.partitioned import require_rows
from conjugo.numerics.importance import PARETO_LIMIT, log_sum, pareto_smoothed
from conjugo.reduce.objective.priors import PriorFactor
from conjugo.results import Posterior
from conjugo.results.convergence import convergence

_BLOCK = 1 << 22  # numbers: all the draws of some rows
_LEAST_DRAWS = 100
_ROWS_JUDGED = 32  # of a block, for the effective sample size


@dataclass(frozen=True, eq=False, repr=False)
class Loo:
    """`elpd` estimates the sum over rows of the log density of each given the others, and `se` is its error.

    `p` is the effective number of parameters. The arrays have an entry for each row that is not missing,
    one response after another. A row stands for `counts` rows, and `pointwise` sums to `elpd`.
    """

    elpd: float
    se: float
    p: float
    pointwise: Array
    pareto_k: Array
    counts: Array
    problems: list[str]

    def __repr__(self) -> str:
        headline = (
            f"Leave-one-out elpd {self.elpd:.2f} (standard error {self.se:.2f}) over "
            f"{self.counts.sum():,.0f} rows, with {self.p:.1f} effective parameters."
        )
        return "\n".join([headline, *(f"- {printable(problem)}" for problem in self.problems)])


def sum_error(pointwise: Array, counts: Array) -> float:
    """The standard error of a sum over rows, each of which is the total of `counts` equal ones."""
    if counts.sum() <= 1:
        return math.nan
    with np.errstate(invalid="ignore"):
        return math.sqrt(counts @ (pointwise / counts - pointwise.sum() / counts.sum()) ** 2)


def _some_rows(expr: Expr, rows: slice) -> Expr:
    """`expr[rows]`, with the slice moved towards the leaves so that the other rows are not computed."""

    def aligned(node: Expr) -> list[Expr]:
        """The arguments whose first axis is that of the node, if its rows depend on their rows alone."""
        if not node.variables:
            return []
        if node.operation.elementwise or node.op == "broadcast_like":
            return [arg for arg in node.args if arg.ndim == node.ndim and arg.shape[0] == node.shape[0]]
        first, *others = node.args or [node]
        if node.op == "take" and node.attr == 0:
            fitting = all(index.shape == others[0].shape and index is not first for index in others)
            return others if fitting and others[0].ndim else []
        by_row = {
            "matmul": lambda: (
                first.ndim == 2 and others[0].ndim <= 2 and first is not others[0] and not node.attr
            ),
            "sum": lambda: 0 not in node.attr,
            "max": lambda: 0 not in node.attr,
            "expand_dims": lambda: node.attr > 0,
        }
        return [first] if node.op in by_row and by_row[node.op]() else []

    wanted, order = {expr}, ir.walk([expr])
    for node in reversed(order):
        wanted.update(aligned(node) if node in wanted else ())
    cut: dict[Expr, Expr] = {}
    for node in filter(wanted.__contains__, order):
        inner = set(aligned(node))
        cut[node] = (
            ir.rebuild(node, [cut[a] if a in inner else a for a in node.args]) if inner else node[rows]
        )
    return cut[expr]


def _blocks(posterior: Posterior, term: Observation) -> Iterator[Array]:
    """The log likelihood of one copy of each row that is present, shaped (chain, draw, some rows)."""
    density, present = replace(term, weights=None).pointwise, term.counts > 0
    if not density.ndim:
        density, present = density[None], present[None]
    step = max(1, _BLOCK // (posterior.sample.count * max(1, present[:1].size)))
    for start in range(0, len(present), step):
        if (kept := present[start : start + step]).any():
            part = density if step >= len(present) else _some_rows(density, slice(start, start + step))
            yield posterior.evaluate(part)[:, :, kept]


def _leave_out(logs: Array, share: float, efficiency: float) -> tuple[float, float, float]:
    """A row's log density given the others, the same given all rows, and the Pareto shape of its weights."""
    fitted = log_sum(logs) - math.log(len(logs))
    if not np.isfinite(logs).all():
        return -math.inf, fitted, math.inf
    weights, shape = pareto_smoothed(-share * logs, efficiency)
    return log_sum(weights + logs) - log_sum(weights), fitted, shape if shape > -math.inf else 0.0


def _efficiency(posterior: Posterior, block: Array) -> float:
    """Effective draws per draw, which sets how long a tail is smoothed."""
    if not posterior.plan.sampled:
        return 1.0
    some = block[:, :, :: 1 + block.shape[2] // _ROWS_JUDGED]
    sizes = convergence(some).ess_bulk
    sizes = sizes[np.isfinite(sizes)]
    return float(np.clip(sizes.mean() / posterior.sample.count, 0.1, 1)) if len(sizes) else 1.0


def _rows(posterior: Posterior, term: Observation) -> Iterator[tuple[float, float, float]]:
    shares, efficiency = iter(np.minimum(term.counts[term.counts > 0], 1)), 0.0
    known: dict[tuple[int, float], tuple[float, float, float]] = {}  # many rows repeat others
    for block in _blocks(posterior, term):
        efficiency = efficiency or _efficiency(posterior, block)
        for logs in np.ascontiguousarray(block.reshape(posterior.sample.count, -1).T):
            if (key := (hash(logs.tobytes()), next(shares))) not in known:
                with np.errstate(all="ignore"):
                    known[key] = _leave_out(logs, key[1], efficiency)
            yield known[key]


def _row_name(model: Structure, position: int) -> str:
    for term in model.observations:
        places = np.argwhere(term.counts > 0)
        if position < len(places):
            break
        position -= len(places)
    return f"{term.name}[{','.join(map(str, places[position]))}]" if term.counts.ndim else term.name


def _problems(posterior: Posterior, shapes: Array) -> list[str]:
    model, problems = posterior.model, []
    if not posterior.diagnostics.ok:
        problems.append("The fit failed its diagnostics, so its draws may mislead. See fit.diagnostics.")
    limit = min(PARETO_LIMIT, 1 - 1 / math.log10(posterior.sample.count))
    if poor := int((shapes > limit).sum()):
        problems.append(
            f"For {poor:,} of {len(shapes):,} rows the estimate is unreliable (Pareto k above {limit:.2g}). "
            f"The worst is {_row_name(model, int(shapes.argmax()))}, counting from 0, at {shapes.max():.2f}. "
            "Such a row sways the fit, as an outlier or a row with its own parameter does, and elpd is "
            "likely too high. Compare by fit.evidence(), or refit without each such row and predict it."
        )
    if whole := [term.name for term in model.observations if type(term.distribution) is HiddenMarkov]:
        problems.append(f"Each sequence of {', '.join(whole)} is left out whole, as one row.")
    if added := [factor.name for factor in model.factors if not isinstance(factor, PriorFactor)]:
        problems.append(
            f"The add_logp terms ({', '.join(added)}) are treated as part of the prior, and never left out. "
            "If one holds data, declare those with m.observe."
        )
    return problems


def loo(posterior: Posterior) -> Loo:
    """On the rows as the user declared them, whatever the plan made of them."""
    require_rows(posterior.model, "Leave-one-out")
    terms = [term for term in posterior.model.observations if term.counts.any()]
    if not terms:
        raise ConjugoError("There are no rows to leave out. Declare a response with m.observe.")
    if posterior.sample.count < _LEAST_DRAWS:
        raise ConjugoError(
            f"Leave-one-out needs at least {_LEAST_DRAWS} draws, but the fit has {posterior.sample.count}. "
            "Fit again with m.fit(draws=1000)."
        )
    counts = np.concatenate([term.counts[term.counts > 0] for term in terms])
    left_out, fitted, shapes = np.array([row for term in terms for row in _rows(posterior, term)]).T
    pointwise = counts * left_out
    elpd, problems = float(pointwise.sum()), _problems(posterior, shapes)
    return Loo(
        elpd, sum_error(pointwise, counts), float(counts @ fitted) - elpd, pointwise, shapes, counts, problems
    )
