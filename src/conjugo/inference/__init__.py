"""Answers from a plan. They differ only in which variables are integrated, maximised or sampled."""
