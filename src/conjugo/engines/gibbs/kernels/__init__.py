"""The native code of Gibbs sweeps."""
