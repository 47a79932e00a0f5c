"""Compiled by Numba, in a child process."""
