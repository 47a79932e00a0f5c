"""Bayesian inference that does the algebra first."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that a script pays only for what it calls.
_LAZY = {
    "Graph": "graphs",
    "Network": "network",
    "MarkovChain": "tools.markov",
    "regress": "formula",
    "read_table": "tables",
    "scan": "ir.scan",
    "HiddenMarkov": "distributions.hidden_markov",
    "Jeffreys": "distributions.objective",
    "PowerLaw": "distributions.objective",
    "Reference": "distributions.objective",
    "ExponentialFamily": "tools.exponential_family",
    "Hypotheses": "tools.hypotheses",
    "integrate": "tools.monte_carlo",
    "expectation": "tools.monte_carlo",
    "james_stein": "tools.james_stein",
    "nuts": "tools.samplers",
    "hmc": "tools.samplers",
    "metropolis": "tools.samplers",
    "gibbs": "tools.samplers",
    "em": "tools.em",
    "rates": "tools.rates",
    "ab": "tools.ab",
    "compare": "api.comparison",
    "load": "api.storage",
    "fit_each": "cluster",
}


def __getattr__(name: str) -> Any:
    if name.startswith("_") or find_spec(f"conjugo.{name}"):
        raise AttributeError(f"module 'conjugo' has no attribute {name!r}")
    return getattr(import_module(f"conjugo.{_LAZY.get(name, 'core')}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]
