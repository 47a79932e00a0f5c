"""Programs in the Stan language, read into models. Written from the language's reference manual."""

from conjugo.stan.program import from_stan

__all__ = ["from_stan"]
