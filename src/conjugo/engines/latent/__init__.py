"""The sampler for a few hyperparameters and a long whitened vector that is nearly standard normal."""
