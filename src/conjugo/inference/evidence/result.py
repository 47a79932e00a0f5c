"""A log evidence, with how it was found and how far it can be trusted."""

import math
from dataclasses import dataclass, field

from conjugo.graphs.nodes import printable
from conjugo.model import notebook

METHOD_NAMES = {
    "exact": "exact",
    "quadrature": "quadrature",
    "bridge": "bridge sampling",
    "laplace": "Laplace's method",
}


@dataclass(frozen=True, repr=False)
class Evidence:
    """`error` is that of `log`: a standard error for bridge sampling and a bound for quadrature.

    It is NaN where the method cannot measure it, and infinite where the number may be far out.
    """

    log: float
    error: float
    method: str
    problems: list[str] = field(default_factory=list)

    def __float__(self) -> float:
        return self.log

    def __repr__(self) -> str:
        if self.method == "exact":
            headline = f"Log evidence {self.log:.6f}, exact."
        else:
            error = f"error {self.error:.2g}" if math.isfinite(self.error) else "of unknown error"
            digits = 6 if self.error < 1e-4 else 3
            headline = f"Log evidence {self.log:.{digits}f} by {METHOD_NAMES[self.method]}, {error}."
        verdict = " Do not rely on it:" if self.problems else ""
        return "\n".join([headline + verdict, *(f"- {printable(problem)}" for problem in self.problems)])

    def _repr_html_(self) -> str:
        error = (
            "" if self.method == "exact" else f"{self.error:.2g}" if math.isfinite(self.error) else "unknown"
        )
        table = [
            ["method", "log evidence", "error"],
            [METHOD_NAMES[self.method], f"{self.log:.{6 if self.error < 1e-4 else 3}f}", error],
        ]
        return notebook.view(
            table,
            "Do not rely on it:" if self.problems else "",
            *(f"- {problem}" for problem in self.problems),
        )
