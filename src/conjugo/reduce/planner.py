"""The order in which the rules are tried."""

from collections.abc import Callable, Iterable
from functools import partial

from conjugo import ir
from conjugo.distributions.objective import ObjectivePrior
from conjugo.errors import AbsentRowsError
from conjugo.model import Structure
from conjugo.model.partitioned import has_absent_rows, row_source
from conjugo.reduce.centring import non_centre
from conjugo.reduce.changes import change_variables
from conjugo.reduce.discrete import sum_out
from conjugo.reduce.discrete.positions import as_written
from conjugo.reduce.discrete.spikes import split_spikes
from conjugo.reduce.gaussian.compression import compress_normal_rows
from conjugo.reduce.gaussian.recasting import decorrelate
from conjugo.reduce.gaussian.selection import find_blocks
from conjugo.reduce.integration import integrate_normal, integrate_rest
from conjugo.reduce.objective import resolve_priors, split_pairs
from conjugo.reduce.objective.priors import PriorFactor
from conjugo.reduce.plan import Plan, Reduction
from conjugo.reduce.quadrature import integrate_groups
from conjugo.reduce.rows import merge_rows, merge_sums
from conjugo.reduce.zeros import drop_zero_products

Rule = Callable[[Reduction], None]

# These shrink the data and keep the likelihood equal at every value of the parameters.
SUMMARIES: tuple[Rule, ...] = (drop_zero_products, compress_normal_rows, merge_rows)
# These remove variables.
INTEGRATIONS: tuple[Rule, ...] = (integrate_normal, integrate_rest)
ELIMINATIONS: tuple[Rule, ...] = (
    split_pairs,
    decorrelate,
    partial(change_variables, integrations=INTEGRATIONS),
    *INTEGRATIONS,
    sum_out,
)


def _keep_blocks(work: Reduction) -> None:
    """Taking one factor out of a linear-Gaussian block helps a sampler, but links all of the next factor."""
    work.keep |= {one.name for block in find_blocks(work)[0] for one in block.parameters}


def _eliminations(sparse: bool) -> list[Rule]:
    if not sparse:
        return list(ELIMINATIONS)
    after = ELIMINATIONS.index(integrate_normal) + 1
    return [*ELIMINATIONS[:after], _keep_blocks, *ELIMINATIONS[after:]]


def _summarise_partitions(work: Reduction) -> Structure:
    """The model, with its objective priors resolved on the summary, which has the same Fisher information."""
    model = work.structure
    summary, rules = row_source(model).summary(model)
    work.apply(summary, [], rules)
    resolve_priors(work)
    resolved = work.structure.parameters.values()
    symbols = {
        one.name: one.symbol for one in resolved if one.symbol is not model.parameters[one.name].symbol
    }
    priors = [factor for factor in work.structure.factors if isinstance(factor, PriorFactor)]
    return model.substitute(symbols).adding(*resolved, *priors) if symbols else model


def _left_on_workers(model: Structure) -> Plan:
    """The plan where partitioned rows do not reduce. No rule applies, since each would read them."""
    reason = "the partitioned rows do not reduce"
    for name, parameter in model.parameters.items():
        if parameter.distribution.discrete:
            raise AbsentRowsError(
                f"{as_written(name)} is discrete, and {reason}, so it can be neither summed out nor sampled. "
                "Use cj.Mixture for a choice in each row, or fit once for each value."
            )
        if isinstance(parameter.distribution, ObjectivePrior):
            raise AbsentRowsError(
                f"{name} cannot have the prior {parameter.distribution!r}, as {reason}. Give it a prior by "
                "name, such as cj.Flat() or cj.Normal(0, 10)."
            )
    rule = "the rows stay on the workers, which sum their density"
    rules = {term.name: rule for term in model.observations if ir.is_absent(*term.inputs)}
    return Plan(model, model, model, (), rules, dict.fromkeys(model.parameters, reason))


def make_plan(
    structure: Structure,
    *,
    reduce: bool = True,
    keep: Iterable[str] = (),
    thorough: bool = False,
    compact: Structure | None = None,
    sparse: bool = False,
    latent: bool = True,
    cells: int = 0,
    partly_centre: bool = True,
) -> Plan:
    """The plan for a model. `compact` stands in for it, if its rows have been summarised already.

    `sparse` is for a method that uses the sparsity of what is left, whose coordinates then stay as written.
    Without `latent`, no sparse factor is used. With `cells`, quadrature may be; the caller checks its error.
    Without `partly_centre`, group effects are non-centred whatever the data say of them.
    """
    if has_absent_rows(compact or structure) and (compact or not row_source(structure).reduces(structure)):
        return _left_on_workers(structure)
    work = Reduction(structure, frozenset(keep), thorough)
    work.may_factorise, work.may_leave_latents = latent, latent and not sparse
    if compact is None and has_absent_rows(structure):
        model = _summarise_partitions(work)
    else:
        resolve_priors(work)
        model = work.structure
        work.structure = compact or model
    for rule in SUMMARIES if reduce else ():
        rule(work)
    compact = work.structure
    if not reduce:
        split_spikes(work)  # no sampler can move a point mass as it is written
    for rule in _eliminations(sparse) if reduce else ():
        if work.latent is None:
            rule(work)
    if reduce and cells:
        integrate_groups(work, cells)
    if reduce and not sparse and work.latent is None:
        merge_sums(work)
        non_centre(work, partly=partly_centre)
    for name in model.parameters if not reduce else ():
        work.decline(name, "rewrites are off")
    return Plan(model, compact, work.structure, tuple(work.steps), work.rules, work.reasons, work.latent)
