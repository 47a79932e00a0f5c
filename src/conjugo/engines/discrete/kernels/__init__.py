"""The native code of the discrete updates."""
