"""Precompiled routines that generated code calls."""
