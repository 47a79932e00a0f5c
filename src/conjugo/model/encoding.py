"""From the new rows that a user gives to the named inputs of a model."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from conjugo.tables import Label, Table
from conjugo.tables.coded import CodedRows


class GroupInput(NamedTuple):
    """The columns that an input's labels come from, and whether the model can draw effects for new labels."""

    columns: Sequence[str]
    takes_new: bool


class UncertainInputs(NamedTuple):
    """To a column whose true values are latent, the model adds `unknown * latent - stand_in`."""

    unknown: str
    stand_in: str
    may_lack: bool


class Encoder:
    """For a model written by hand, columns are inputs already. A formula's encoder applies its transforms.

    An encoder also holds what a formula knows and the model does not: `notes` on what was left out or
    recoded, the `priors` in words, the `order` in which to report variables, and for each source column in
    `predictors` its `kind` (number, factor or group), a `typical` value, and `low` and `high` or `levels`.
    A number also says whether it is `whole` and, if they are few, lists its `values`. `sources` has
    those columns in the fitted rows, in one part for the fit and one for each update.
    """

    formula: str | None = None
    heading: str | None = None  # the formula with its family and link
    notes: Sequence[str] = ()
    priors: Mapping[str, str] = MappingProxyType({})
    order: Sequence[str] = ()
    predictors: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    sources: tuple[CodedRows, ...] = ()

    def __call__(self, new: Any) -> Any:
        return new

    def keep_sources(self, table: Table) -> None:
        """Keep the predictors of rows that join the model. An effect changes them, and encodes them again."""
        self.sources = (*self.sources, self.coded_sources(table))

    def coded_sources(self, table: Table) -> CodedRows:
        return CodedRows.read(table, {name: "levels" in facts for name, facts in self.predictors.items()})

    @property
    def has_gaps(self) -> bool:
        """Whether any row at all can fail to be `estimable`."""
        return bool(self.formula)

    def estimable(self, new: Any) -> np.ndarray | np.bool_:
        """For each new row or for all, whether the fitted rows determine its prediction."""
        return np.True_

    def categories(self, response: str) -> Sequence[Label]:
        """What the codes 0, 1, ... of an ordinal or binary response stand for, if it was coded."""
        return ()

    def name_of(self, spelling: str) -> str:
        """The name under which a parameter is reported, given that or another package's."""
        return spelling

    def group_inputs(self) -> Mapping[str, GroupInput]:
        """The inputs that index a formula's group effects."""
        return {}

    def idle_columns(self, changed: Collection[str]) -> set[str]:
        """Those that serve only to label group effects, in inputs that the `changed` columns leave alone."""
        return set()

    def uncertain_inputs(self) -> Mapping[str, UncertainInputs]:
        """By the column of each mi() or me()."""
        return {}

    def to_state(self) -> dict[str, Any] | None:
        """Plain values that JSON can hold, for `conjugo.formula.encoder_from_state`."""
        return None
