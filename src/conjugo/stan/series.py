"""Stan's densities of whole sequences and processes, which become added terms."""

from functools import partial

import numpy as np

from conjugo import ir
from conjugo.distributions import MultivariateNormal
from conjugo.ir import Expr, markov
from conjugo.ir.scan import scan
from conjugo.programs.interpreter import Interpreter
from conjugo.programs.tree import Call
from conjugo.programs.types import MATRIX, REAL, Type
from conjugo.programs.values import Value, apply_to_each
from conjugo.stan.signatures import call_function, define, procedure


def _markov(operation: str, emissions: Expr, transition: Expr, initial: Expr) -> Expr:
    return markov.operation(operation, ir.log(initial), ir.log(transition), ir.matrix_transpose(emissions))


_CHAIN = "matrix[k,n] matrix[k,k] vector[k]"
define("hmm_marginal", _CHAIN, REAL, partial(_markov, "markov_likelihood"))
define(
    "hmm_hidden_state_prob",
    _CHAIN,
    MATRIX,
    lambda *logs: ir.matrix_transpose(_markov("markov_states", *logs)),
)


def _states(emissions: Expr, transition: Expr, initial: Expr, noise: Expr) -> Expr:
    """By filtering forwards and drawing backwards."""

    def forward(predicted: Expr, logs: Expr) -> tuple[Expr, Expr]:
        filtered = ir.softmax(ir.log(predicted) + logs)
        return filtered @ transition, filtered

    def backward(onward: Expr, row: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
        totals = ir.cumsum(row[0] * onward, -1)
        state = (totals[:-1] < row[1] * totals[-1]).sum()
        return transition @ ir.equal(state, np.arange(initial.size)), state + 1

    filtered = scan(forward, initial, emissions.T)[1]
    return scan(backward, np.ones(initial.size), (filtered, noise), reverse=True)[1]


procedure("hmm-states", f"{_CHAIN} list[n]")(partial(apply_to_each, _states, Type("int", 1)))


def draw_states(run: Interpreter, node: Call) -> Value:
    values = [run.evaluate(argument) for argument in node.arguments]
    call_function("hmm_marginal", *values)  # which checks the arguments
    return call_function("hmm-states", *values, run.uniform(values[0].shape[1:]).typed(Type("real", 1)))


def _kalman(
    y: Expr, loadings: Expr, move: Expr, noise: Expr, shocks: Expr, mean: Expr, variance: Expr
) -> Expr:
    """The log likelihood of a dynamic linear model (West and Harrison, 1997, theorem 4.1)."""
    noise = noise if noise.ndim == 2 else ir.diag(noise)

    def step(state: tuple[Expr, Expr], seen: Expr) -> tuple[tuple[Expr, Expr], Expr]:
        ahead, spread = move @ state[0], move @ state[1] @ move.T + shocks
        shared, forecast = loadings.T @ spread, ahead @ loadings
        factor = ir.cholesky(shared @ loadings + noise)
        gain = ir.solve_triangular(factor, shared)
        updated = ahead + ir.solve_triangular(factor, seen - forecast) @ gain, spread - gain.T @ gain
        return updated, MultivariateNormal.unchecked(mean=forecast, chol=factor).log_density(seen)

    return scan(step, (mean, variance), y.T)[1].sum()


@procedure(
    "~gaussian_dlm_obs",
    "matrix[r,t] matrix[n,r] matrix[n,n] matrix[r,r] matrix[n,n] vector[n] matrix[n,n]",
    "matrix[r,t] matrix[n,r] matrix[n,n] vector[r] matrix[n,n] vector[n] matrix[n,n]",
)
def _dynamic_linear_model(*values: Value) -> Value:
    return apply_to_each(_kalman, REAL, *values)


def _processes(y: Expr, factor: Expr, precisions: Expr) -> Expr:
    """Each row is normal, with the covariance divided by its precision."""
    standard = MultivariateNormal(0, chol=factor[..., None, :, :] if factor.ndim > 2 else factor)
    scaled = standard.log_probability(y * ir.sqrt(precisions)[..., None])
    return (scaled + y.shape[-1] / 2 * ir.log(precisions)).sum(-1)


_PROCESSES = "matrix[k,n] matrix[n,n] vector[k]"
define("~multi_gp", _PROCESSES, REAL, lambda y, cov, precisions: _processes(y, ir.cholesky(cov), precisions))
define("~multi_gp_cholesky", _PROCESSES, REAL, _processes)
