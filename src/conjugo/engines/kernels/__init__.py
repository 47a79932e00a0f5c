"""The samplers' native code. Only `layout` may be imported by a fit: the other modules load Numba."""
