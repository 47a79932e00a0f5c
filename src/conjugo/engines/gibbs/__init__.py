"""Gibbs sweeps: stages that each redraw a part of one flat state."""

from conjugo.engines.gibbs.chain import GibbsChain, Stage
from conjugo.engines.gibbs.kernels.layout import Kind

__all__ = ["GibbsChain", "Kind", "Stage"]
