"""Linear-Gaussian algebra: normal rows reduced to a few, and normal variables integrated out."""

from conjugo.reduce.gaussian.compression import compress_normal_rows
from conjugo.reduce.gaussian.rule import integrate_gaussian, integrate_recast
