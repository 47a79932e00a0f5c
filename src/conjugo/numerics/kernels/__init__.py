"""Native code for the numerical methods."""
