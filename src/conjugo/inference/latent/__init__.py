"""Inference in latent Gaussian models, through the sparse factor of their precision."""
