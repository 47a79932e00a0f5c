"""Native kernels for summarising draws. They load Numba, so only `native.load_library` imports them."""
