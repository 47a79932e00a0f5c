"""Fewer rows with the same likelihood: sufficient statistics, and counts of equal rows."""

from conjugo.reduce.rows.merging import merge_rows, merge_sums

__all__ = ["merge_rows", "merge_sums"]
