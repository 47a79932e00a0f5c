"""The `precompile` command: every kernel compiled now, as when a container image is built."""

from conjugo.cli import output
from conjugo.errors import ConjugoError


def precompile() -> None:
    """Compile all native code now, so that no fit waits for it."""
    from conjugo.codegen.vector_math import link_all
    from conjugo.native import cache, compile_all_kernels

    if not compile_all_kernels():
        raise ConjugoError(f"The compiled code could not be kept in {cache.folder()}.")
    link_all()
    output.show(f"The compiled code is in {cache.folder()}.")
