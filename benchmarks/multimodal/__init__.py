"""Seeded models whose posteriors may have several modes, each with its answer by quadrature."""

from benchmarks.multimodal.cases import KINDS, Case, case, seeds_of
from benchmarks.multimodal.verdicts import CALLS, FALSE_ALARMS, Verdict, examine
