"""What a node stands for, and how each role looks in a drawing."""

import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

from conjugo.errors import unknown_name


class Style(NamedTuple):
    meaning: str
    fill: str
    stroke: str
    width: float = 1.2
    dashed: bool = False
    rounded: bool = True


# Roles differ in outline or shade as well as hue, so that a drawing survives printing in grey.
STYLES = {
    "latent": Style("latent", "#ffffff", "#333333"),
    "observed": Style("observed", "#cfcfcf", "#333333"),
    "exact": Style("exact", "#dff3e4", "#1b7837", width=3),
    "integrated": Style("integrated out", "#e3eefb", "#2166ac", dashed=True),
    "sampled": Style("sampled", "#fde8cf", "#b35806"),
    "factor": Style("added term", "#f4f4f4", "#333333", rounded=False),
}


@dataclass(frozen=True)
class Node:
    """A node's role, the plates it is repeated over, and a caption drawn under its name.

    A "factor" is a term added to the log density: it is no variable, and is always conditioned on.
    """

    role: str = "latent"
    plates: tuple[str, ...] = ()
    caption: str = ""

    def __post_init__(self) -> None:
        if self.role not in STYLES:
            raise unknown_name("role", self.role, STYLES)
        plates = (self.plates,) if isinstance(self.plates, str) else self.plates
        object.__setattr__(self, "plates", tuple(dict.fromkeys(plates)))


def printable(text: str) -> str:
    """The text on one line, with the characters that XML or a terminal cannot hold written as escapes."""
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in ("Cc", "Cs", "Cn") else character
        for character in text
    )
