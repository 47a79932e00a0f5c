"""Kernels that both the NumPy evaluator and compiled code call."""
