"""Linear-Gaussian algebra: normal rows reduced to a few, and normal variables integrated out."""
