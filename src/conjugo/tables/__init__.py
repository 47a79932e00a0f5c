"""Users' data in: tables from files and data frames, labels and arrays of numbers."""

from conjugo.tables.arrays import as_numbers
from conjugo.tables.labels import Label, factorize, label_key

__all__ = ["Label", "as_numbers", "factorize", "label_key"]
