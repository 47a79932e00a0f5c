"""Coordinates in which group effects are easy to sample, whatever the data say about them."""

from conjugo.reduce.centring.rule import non_centre

__all__ = ["non_centre"]
