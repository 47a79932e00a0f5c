"""All the tables of a network as one vector, so that a step of EM takes a few array operations."""

from collections.abc import Mapping
from math import prod

import numpy as np

Tables = dict[str, np.ndarray]
Families = Mapping[str, tuple[str, ...]]  # each variable's parents, and then itself


class TableCells:
    """The tables lie end to end, in the order of `families`. A row is one distribution of a variable."""

    def __init__(self, families: Families, sizes: Mapping[str, int]) -> None:
        self.families, self.sizes = families, sizes
        self.shapes = {name: tuple(sizes[member] for member in family) for name, family in families.items()}
        ends = np.cumsum([prod(shape) for shape in self.shapes.values()]).tolist()
        self.offsets, self.count = dict(zip(families, [0, *ends], strict=False)), ends[-1]
        rows = [prod(shape[:-1]) for shape in self.shapes.values()]
        self._widths = np.repeat([sizes[name] for name in families], rows)
        self._starts = np.cumsum(self._widths) - self._widths

    def joined(self, tables: Tables) -> np.ndarray:
        return np.concatenate([tables[name].ravel() for name in self.families])

    def split(self, cells: np.ndarray) -> Tables:
        """Views, so that changing a table changes the vector."""
        return {
            name: cells[self.offsets[name] :][: prod(shape)].reshape(shape)
            for name, shape in self.shapes.items()
        }

    def row_sums(self, cells: np.ndarray) -> np.ndarray:
        """For each cell, the sum of its row."""
        return np.repeat(np.add.reduceat(cells, self._starts), self._widths)

    def proportions(self, counts: np.ndarray) -> np.ndarray:
        """Rows divided by their sums. A row of zeros becomes uniform."""
        filled = np.where(self.row_sums(counts) > 0, counts, 1.0)
        return np.asarray(filled / self.row_sums(filled))
