"""Point estimates: some unknowns are maximised, and the rest are integrated out."""
