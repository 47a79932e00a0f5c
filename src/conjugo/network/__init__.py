"""Discrete Bayesian networks: exact queries, sampling, learning and BIF files."""

from conjugo.network.network import Explanation, Network, NetworkEstimate, NetworkFit

__all__ = ["Explanation", "Network", "NetworkEstimate", "NetworkFit"]
