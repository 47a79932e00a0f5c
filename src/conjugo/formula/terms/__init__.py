"""The kinds of term, by the function or sign that a formula writes them with."""

from conjugo.formula.syntax import Node
from conjugo.formula.terms.areas import Areas
from conjugo.formula.terms.autoregression import Autoregression
from conjugo.formula.terms.base import Term
from conjugo.formula.terms.groups import Group
from conjugo.formula.terms.monotonic import Monotonic
from conjugo.formula.terms.offset import Offset
from conjugo.formula.terms.process import Process
from conjugo.formula.terms.series import Season, Walk
from conjugo.formula.terms.smooth import Smooth, TensorSmooth
from conjugo.formula.terms.strata import Strata
from conjugo.formula.terms.uncertain import Uncertain

TERMS: dict[str, type[Term]] = {
    "|": Group,
    "||": Group,
    "offset": Offset,
    "mi": Uncertain,
    "me": Uncertain,
    "strata": Strata,
    "s": Smooth,
    "t2": TensorSmooth,
    "gp": Process,
    "mo": Monotonic,
    "ar": Autoregression,
    "rw": Walk,
    "season": Season,
    "car": Areas,
}


def kind_of(node: Node) -> type[Term] | None:
    """None for a variable, which belongs to the fixed term."""
    return TERMS.get(node.value if node.kind == "call" else node.kind)
