"""Mathematical functions on LLVM scalars and vectors. Their measured errors are in docs/accuracy.md."""

from conjugo.codegen.vector_math.functions import NAMES, emit, link_all

__all__ = ["NAMES", "emit", "link_all"]
