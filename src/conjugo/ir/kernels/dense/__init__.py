"""Kernels for general square matrices."""
