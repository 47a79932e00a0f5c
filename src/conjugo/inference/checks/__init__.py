"""Checks of a model against the data that it was fitted to."""
