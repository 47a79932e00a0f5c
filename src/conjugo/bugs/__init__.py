"""Programs in the BUGS language, read into models. Written from the manuals of JAGS and WinBUGS."""

from conjugo.bugs.program import from_bugs

__all__ = ["from_bugs"]
