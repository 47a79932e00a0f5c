"""The time at which a Wiener process with drift first reaches the upper of two boundaries."""

import math

import numpy as np

from conjugo import ir
from conjugo.ir import Expr

_EARLY = 0.6  # in units of the squared separation; on its own side, each series is exact to rounding
_IMAGES, _WAVES = 2.0 * np.arange(-3, 4), np.arange(1.0, 5)


def _log_standard(time: Expr, start: Expr) -> Expr:
    """With no drift, from `start` down to 0 before 1 (Navarro and Fuss, 2009, equations 5 and 6)."""
    early, late, place = ir.minimum(time, _EARLY), ir.maximum(time, _EARLY), start[..., None]
    images = (place + _IMAGES) * ir.exp(-_IMAGES * (2 * place + _IMAGES) / (2 * early[..., None]))
    waves = (
        _WAVES * ir.sin(math.pi * _WAVES * place) * ir.exp((1 - _WAVES**2) * math.pi**2 / 2 * late[..., None])
    )
    return ir.where(
        time < _EARLY,
        ir.log(images.sum(-1)) - start**2 / (2 * early) - 0.5 * math.log(2 * math.pi) - 1.5 * ir.log(early),
        ir.log(math.pi * waves.sum(-1)) - math.pi**2 / 2 * late,
    )


def log_density(y: Expr, separation: Expr, delay: Expr, bias: Expr, drift: Expr) -> Expr:
    time, start = y - delay, 1 - bias
    value = _log_standard(time / separation**2, start) - 2 * ir.log(separation)
    value += drift * (separation * start - drift * time / 2)
    valid = (time > 0) * (separation > 0) * (delay >= 0) * (bias > 0) * (bias < 1)
    return ir.where(valid, value, -math.inf)
