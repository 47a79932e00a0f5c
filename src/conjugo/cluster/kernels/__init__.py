"""Native code for the workers."""
