"""The marginal likelihood: exact, by quadrature, by bridge sampling or by Laplace's method."""

from conjugo.inference.evidence.choosing import evidence
from conjugo.inference.evidence.result import Evidence
