"""Native code for the numerical layer. A fit imports only `layout`: the other modules load Numba."""
