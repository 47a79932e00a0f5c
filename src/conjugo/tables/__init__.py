"""Users' data in: tables from files and data frames, labels and arrays of numbers."""

from conjugo.tables.arrays import as_numbers
from conjugo.tables.labels import Label, factorize, label_key
from conjugo.tables.read import read_table
from conjugo.tables.table import Table

__all__ = ["Label", "Table", "as_numbers", "factorize", "label_key", "read_table"]
