"""The questions that follow a fit: effects, adjusted means, and predictions for no group in particular."""
