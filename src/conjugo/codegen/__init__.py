"""Expressions to fused vector loops to function pointers."""
