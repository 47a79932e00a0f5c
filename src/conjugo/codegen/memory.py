"""Where a compiled function finds its data, sizes and scratch space.

All of them reach it through one table, so the code does not change with the data and can be reused.
"""

import struct

import numpy as np
from numpy.typing import NDArray

from conjugo.codegen.builder import Builder, Value
from conjugo.ir import Array

PADDING = 16  # loops run in whole vectors, so every buffer may be read and written this far past its end
_BAKED_SIZES = 32
_BAKED_NUMBERS = (0, 1, -1, 0.5, -0.5, 2)


def aligned(size: int, dtype: type = np.float64) -> NDArray:
    """An uninitialised array that starts on a cache line."""
    room: NDArray = np.empty(size + 16, dtype)
    start = -room.ctypes.data % 64 // room.itemsize
    return room[start : start + size]


class AddressTable:
    """The table's entries. Those of scratch buffers are offsets until an instance places them."""

    def __init__(self) -> None:
        self.entries: list[int] = [0]  # the first is the address of the held values
        self.scratch_entries: list[int] = []
        self.scratch_size = 0
        self.arrays: list[object] = []  # kept alive for the addresses in the table

    def instance(self, held: Array) -> tuple[NDArray[np.int64], Array]:
        """A table, and the scratch space that it points into."""
        scratch = aligned(self.scratch_size)
        scratch.fill(1)  # a value for the padding that sends no function down its slow path
        table = np.array(self.entries, dtype=np.int64)
        table[0] = held.ctypes.data
        table[self.scratch_entries] += scratch.ctypes.data
        return table, scratch


class Memory:
    """Adds entries to a layout and emits the loads that read them."""

    def __init__(self, builder: Builder, table: Value) -> None:
        self._builder, self._table = builder, table
        self.layout = AddressTable()

    def _entry(self, content: int, kind: str) -> Value:
        self.layout.entries.append(content)
        return self._table.offset(len(self.layout.entries) - 1, "i64").load(kind)

    def held(self) -> Value:
        return self._table.load("ptr")

    def size(self, size: int) -> Value:
        return self._builder.literal(size, "i64") if size <= _BAKED_SIZES else self._entry(size, "i64")

    def number(self, number: float) -> Value:
        if number in _BAKED_NUMBERS:
            return self._builder.literal(number)
        return self._entry(struct.unpack("q", struct.pack("d", number))[0], "double")

    def address(self, address: int) -> Value:
        return self._entry(address, "ptr")

    def scratch(self, size: int) -> Value:
        layout = self.layout
        layout.scratch_entries.append(len(layout.entries))
        pointer = self.address(8 * layout.scratch_size)
        layout.scratch_size += size + -size % 8 + PADDING
        return pointer

    def _keep(self, array: NDArray) -> Value:
        self.layout.arrays.append(array)
        return self.address(array.ctypes.data)

    def array(self, values: Array, dtype: type = np.float64) -> Value:
        """A copy of a vector, padded with its last element so that spare lanes hold a valid index."""
        padded = aligned(values.size + PADDING, dtype)
        padded[: values.size] = values
        padded[values.size :] = values[-1]
        return self._keep(padded)

    def blocked_matrix(self, matrix: Array, width: int) -> Value:
        """A copy in blocks of `width` rows, column by column in each, which a loop reads front to back."""
        (rows, columns), whole = matrix.shape, len(matrix) // width
        storage = aligned((rows + -rows % width) * columns)
        blocks = storage.reshape(-1, columns, width).transpose(0, 2, 1)
        blocks[:whole] = matrix[: whole * width].reshape(whole, width, columns)
        blocks[whole:] = 0
        blocks[whole:, : rows % width] = matrix[whole * width :]
        return self._keep(storage)
