"""What follows the bar of a group term: g, a/b, gr(g, cov=A) or mm(g1, g2, weights=cbind(w1, w2))."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.formula.expansion import Expander, Product, term_name
from conjugo.formula.objects import find_object, object_table
from conjugo.formula.syntax import Node
from conjugo.formula.unsupported import unknown_choice
from conjugo.formula.variables import literal
from conjugo.ir import Array
from conjugo.tables import Label, Table
from conjugo.tables.labels import label_of, library_of

_OPTIONS = {"gr": ("cov", "id", "cor"), "mm": ("weights", "scale", "cov", "id", "cor")}
_MOST_RELATED = 4000  # groups with a known covariance, which is factorised as a dense matrix
_ROUNDING = 1e-6  # of the largest variance


@dataclass(frozen=True)
class Grouping:
    """Each row belongs to one group for each of `members`. Terms with the same `tie` are correlated."""

    name: str
    members: tuple[Product, ...]
    weights: tuple[Node, ...] = ()
    scaled: bool = True  # whether each row's weights are divided by their sum
    cov: str | None = None
    tie: str | None = None
    correlated: bool = True


def _truth(node: Node) -> bool:
    if not isinstance(value := literal(node), bool):
        raise ConjugoError(f"{node.text} must be TRUE or FALSE.")
    return value


def _with_options(grouping: Grouping, options: dict[str, Node]) -> Grouping:
    changes: dict[str, Any] = {}
    for option, field in {"cov": "cov", "id": "tie"}.items():
        if option in options:
            changes[field] = (
                options[option].value if options[option].kind == "string" else options[option].label
            )
    for option, field in {"scale": "scaled", "cor": "correlated"}.items():
        if option in options:
            changes[field] = _truth(options[option])
    if (weights := options.get("weights")) is not None:
        if not (weights.calls("cbind") or weights.kind == "list") or len(weights.parts) != len(
            grouping.members
        ):
            raise ConjugoError(
                f"{grouping.name} needs a weight for each member, as in weights=cbind(w1, w2)."
            )
        changes["weights"] = weights.parts
    return replace(grouping, **changes)


def _of_call(call: Node) -> list[Grouping]:
    options = {part.value: part.parts[0] for part in call.parts if part.kind == "keyword"}
    for option in options:
        if option not in _OPTIONS[call.value]:
            raise unknown_choice("group option", option, _OPTIONS[call.value])
    written = [Expander(intercept=False).terms(part) for part in call.parts if part.kind != "keyword"]
    if call.calls("gr") and len(written) == 1 and all(written[0]):
        return [_with_options(Grouping(term_name(member), (member,)), options) for member in written[0]]
    if call.calls("mm") and len(written) > 1 and all(len(one) == 1 and one[0] for one in written):
        members = tuple(one[0] for one in written)
        return [_with_options(Grouping(f"mm({', '.join(map(term_name, members))})", members), options)]
    raise ConjugoError(f"{call.text} does not name its groups. Write gr(g, cov=A) or mm(g1, g2).")


def read_groupings(node: Node) -> list[Grouping]:
    found = []
    for product in Expander(intercept=False).terms(node):
        if not (calls := [variable for variable in product if variable.calls(*_OPTIONS)]):
            found.append(Grouping(term_name(product), (product,)))
        elif len(product) > 1:
            raise ConjugoError(f"{calls[0].text} cannot be crossed or nested. Give it a term of its own.")
        else:
            found += _of_call(calls[0])
    return found


def labelled_matrix(name: str, table: Table) -> tuple[list[Label], Array]:
    """Its columns are named by the labels. One more, before them, may name its rows."""
    names = table.columns[-len(table) :]
    labels = list(map(label_of, names))
    if (
        len(table.columns) > len(table)
        and table.keeping(table.columns[0], labels).labels(table.columns[0]).tolist() != labels
    ):
        raise ConjugoError(f"The rows and the columns of {name} must have the same labels in the same order.")
    return labels, np.column_stack([table.numbers(column) for column in names])


def _labelled(name: str, given: Any) -> tuple[list[Label] | None, Array]:
    if library_of(given) == "pandas" and given.ndim == 2 and given.shape[0] == given.shape[1]:
        rows, labels = (list(map(label_of, axis)) for axis in given.axes)
        if set(rows) == set(labels) and len(set(rows)) == len(rows):
            places = {label: at for at, label in enumerate(rows)}
            return labels, given.to_numpy(float)[[places[label] for label in labels]]
        if rows != list(range(len(rows))):
            raise ConjugoError(f"The rows and the columns of {name} must have the same labels, each once.")
    if isinstance(given, list | tuple | np.ndarray) or library_of(given) == "scipy":
        return None, np.asarray(given.toarray() if hasattr(given, "toarray") else given, dtype=float)
    return labelled_matrix(name, object_table(given))


def read_covariance(name: str, objects: Mapping[str, Any]) -> tuple[list[Label] | None, Array]:
    """The labels of its rows, if it has any, and the matrix."""
    given = find_object(name, objects)
    if max(getattr(given, "shape", ()), default=0) > _MOST_RELATED + 1:
        raise ConjugoError(
            f"{name} may have {_MOST_RELATED:,} rows. Keep those of the groups that have data."
        )
    try:
        labels, matrix = _labelled(name, given)
    except ConjugoError:
        raise
    except (TypeError, ValueError):
        raise ConjugoError(f"{name} must be a square matrix of numbers.") from None
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1] or not np.isfinite(matrix).all():
        raise ConjugoError(f"{name} must be a square matrix of finite numbers, but has shape {matrix.shape}.")
    if np.abs(matrix - matrix.T).max() > _ROUNDING * np.abs(matrix).max():
        raise ConjugoError(f"{name} is not symmetric, so it is not a covariance matrix.")
    return labels, matrix


def covariance_root(name: str, matrix: Array) -> Array:
    """R with R R' = `matrix`, which may be singular. Orthogonal columns keep a posterior near diagonal."""
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -_ROUNDING * values[-1] or values[-1] <= 0:
        raise ConjugoError(
            f"{name} has the eigenvalue {values[0]:.3g}, so it is not a covariance matrix. Pass "
            "covariances or correlations, not distances."
        )
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))
