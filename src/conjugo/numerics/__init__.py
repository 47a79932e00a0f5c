"""The numerical methods that planning, sampling, estimates, evidence, plots and the cluster share."""
