"""Lowering a program in a modelling language to a model. A language adds its grammar and its functions.

The interpreter runs each statement once, for all the iterations of the loops around it. What depends on data
alone is computed in NumPy, and the rest becomes `ir` expressions. See docs/architecture.md.
"""
