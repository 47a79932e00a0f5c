"""Bayesian inference that does the algebra first."""
