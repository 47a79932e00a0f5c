"""The EM algorithm, with its E and M steps derived from the model's graph."""

from conjugo.inference.em.estimation import em

__all__ = ["em"]
