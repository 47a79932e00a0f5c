"""The result of checking a model against its data."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from conjugo.errors import ConjugoError
from conjugo.graphs.nodes import printable
from conjugo.inference.checks.battery import FALSE_ALARMS, examine
from conjugo.inference.loo.pit import loo_pit
from conjugo.inference.refitting import observed_terms
from conjugo.ir import Array
from conjugo.model import notebook
from conjugo.model.encoding import Encoder
from conjugo.results import Posterior
from conjugo.results.summary import format_table

if TYPE_CHECKING:
    import pandas

_COLUMNS = ("response", "name", "fails", "observed", "low", "high", "p")


class Checks:
    """`problems` says what failed and what to try, and `skipped` what could not be checked and why."""

    def __init__(self, posterior: Posterior, encoder: Encoder, data: Any, by: Any, time: Any) -> None:
        if data is not None and by is None and time is None:
            raise ConjugoError('Name the columns to check against, as in by="school" or time="day".')
        self._posterior, terms = posterior, observed_terms(posterior.model, "A check", joint=False)
        self._examinations = [examine(posterior, encoder, term, data, by, time) for term in terms]
        self.skipped = [reason for one in self._examinations for reason in one.skipped]
        if not self.rows():
            raise ConjugoError(" ".join(self.skipped))
        self.problems = [problem for one in self._examinations for problem in one.problems]
        if not posterior.diagnostics.ok:
            self.problems.insert(0, "The fit failed its diagnostics, so its draws may mislead.")

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    def rows(self) -> list[dict[str, Any]]:
        checks = (asdict(check) for one in self._examinations for check in one.checks)
        return [{"check" if key == "name" else key: check[key] for key in _COLUMNS} for check in checks]

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each check. `low` and `high` hold 95% of the replicates."""
        import pandas

        return pandas.DataFrame(self.rows())

    def pit(self, response: str | None = None) -> Array:
        """The leave-one-out PIT of each row of a response, or of 2,000 of them.

        Args:
            response: The response, if there are several.
        """
        from conjugo.plots.selection import response as find

        return loo_pit(self._posterior, find(self._posterior.model, response))

    def plot(self) -> Any:
        """A Matplotlib figure of the residuals and replicates, with what failed first."""
        from conjugo.plots.kinds import figure_of
        from conjugo.plots.residuals import overview

        return figure_of(overview(self._posterior, self._examinations))

    def _verdict(self) -> list[str]:
        passed = f"No check found a problem. A right model fails one about {FALSE_ALARMS:.0%} of the time."
        notes = dict.fromkeys(one.note for one in self._examinations if one.note)
        return [*notes, *self.skipped, *([f"- {problem}" for problem in self.problems] or [passed])]

    def __repr__(self) -> str:
        tables = [format_table(one.table()) for one in self._examinations if one.checks]
        return "\n\n".join([*tables, "\n".join(map(printable, self._verdict()))])

    def _repr_html_(self) -> str:
        tables = (notebook.table(one.table(), numbers=True) for one in self._examinations)
        return notebook.display(*tables, notebook.sentences(self._verdict()))
