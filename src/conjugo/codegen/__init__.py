"""Expressions to fused vector loops to function pointers."""

from conjugo.codegen.program import Instance, Program, compile_density

__all__ = ["Instance", "Program", "compile_density"]
