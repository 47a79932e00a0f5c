"""Writing what a model computes for each group as what it computes for each row.

So `(a + b * u)[county]` becomes `a + b * u[county]`, in which each row's `u` can be changed on its own.
"""

from __future__ import annotations

from collections.abc import Callable, Container

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.model.alignment import Alignment, group_of
from conjugo.model.growth import Rebuilder


def group_position(expr: Expr) -> int | None:
    """Which of a pick's indices is a group's, if the others are single numbers."""
    if expr.op != "take":
        return None
    arrays = [at for at, index in enumerate(expr.args[1:]) if index.shape]
    is_group = len(arrays) == 1 and expr.args[1 + arrays[0]].ndim == 1 and group_of(expr.args[1 + arrays[0]])
    return arrays[0] if is_group else None


class Lifter(Rebuilder):
    """Carries inwards the index of each pick that is `chosen`, and collects the `inputs` that then have rows.

    `variable` is given each parameter that an index reaches, and the lifter for that index and its `axis`.
    A pick by a dimension that is `zeroed` becomes zero.
    """

    def __init__(
        self,
        alignment: Alignment,
        chosen: Callable[[Expr, str], bool],
        variable: Callable[[Expr, Lifter], Expr],
        zeroed: Container[str] = (),
        outer: Lifter | None = None,
        place: tuple[int, Expr] | None = None,
    ) -> None:
        self.axis, self.index = place or (-1, ir.constant(0))
        super().__init__(alignment, {self.axis}, self._lifted_leaf, self._lifted_length)
        self._chosen, self._variable, self._zeroed = chosen, variable, zeroed
        self.inputs: dict[str, Expr] = outer.inputs if outer else {}
        self._inner: dict[tuple[int, Expr], Lifter] = outer._inner if outer else {}

    def position(self, expr: Expr) -> int:
        return self._alignment.of(expr).index(self.axis)

    def picked(self, expr: Expr) -> Expr:
        """A leaf at each row's group."""
        return ir.gather(expr, [self.index], self.position(expr))

    def _lifted_length(self, axis: int | None, length: int) -> int:
        return self.index.size if axis == self.axis else length

    def _lifted_leaf(self, expr: Expr) -> Expr:
        if self.axis not in self._alignment.of(expr):
            return expr
        if expr.op == "variable":
            return self._variable(expr, self)
        if expr.op == "constant":
            return self.picked(expr)
        name = expr.attr.name
        if name in self.inputs and self.inputs[name].shape[self.position(expr)] == self.index.size:
            raise ConjugoError(f"A row reads {name} through two groups, so it has no one value of {name}.")
        self.inputs[name] = ir.data(name, self.picked(expr).value, expr.attr.dimension)
        return self.inputs[name]

    def _node(self, expr: Expr) -> Expr:
        at = group_position(expr)
        if at is None or not self._chosen(expr.args[0], str(group_of(expr.args[1 + at]))):
            return super()._node(expr)
        source, *indices = expr.args
        if group_of(indices[at]) in self._zeroed:
            return ir.zeros(self.shape(expr))
        axis = self._alignment.of(source)[expr.attr + at]
        assert axis is not None
        place = axis, self._built[indices[at]]
        if place not in self._inner:
            self._inner[place] = Lifter(
                self._alignment, self._chosen, self._variable, self._zeroed, self, place
            )
        lifted = self._inner[place](source)
        for other in reversed(range(len(indices))):
            lifted = lifted if other == at else ir.gather(lifted, [indices[other]], expr.attr + other)
        return lifted
