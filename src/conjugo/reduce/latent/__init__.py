"""Latent Gaussian models: a large vector with a sparse precision, given a few hyperparameters."""
