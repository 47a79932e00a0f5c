"""The response families by name. Each module has the records of one kind."""

import re
from dataclasses import replace

from conjugo.errors import ConjugoError
from conjugo.formula.families import (
    categories,
    chances,
    continuous,
    counts,
    cox,
    inflated,
    ordinal,
    quantiles,
)
from conjugo.formula.families.base import Family
from conjugo.formula.unsupported import squeezed, unknown_choice

FAMILIES: dict[str, Family] = {
    **continuous.FAMILIES,
    **chances.FAMILIES,
    **counts.FAMILIES,
    **ordinal.FAMILIES,
    **inflated.FAMILIES,
    **categories.FAMILIES,
    **cox.FAMILIES,
    **quantiles.FAMILIES,
}
_WITH_LINK = re.compile(r"""(.*?)\(\s*(?:link\s*=\s*)?["']?(\w*)["']?\s*\)""")
_WITH_LEVEL = re.compile(r".*?\(\s*(?:(?:quantile|tau|q|p)\s*=\s*)?(\d*\.?\d+(?:e-\d+)?)\s*\)")


def _name_of(spelling: str) -> str:
    for name, family in FAMILIES.items():
        if squeezed(spelling) in map(squeezed, (name, *family.aliases)):
            return name
    raise unknown_choice("family", spelling, FAMILIES)


def record_of(text: str) -> Family:
    """The family that `text` names, with no link chosen."""
    return FAMILIES[_name_of(text.partition("(")[0].strip())]


def find_family(text: str, link: str | None, has_trials: bool) -> Family:
    """From a name such as "poisson" or "binomial(probit)". Trials tell a binomial from a Bernoulli."""
    spelling = text.partition("(")[0].strip()
    name, match = _name_of(spelling), _WITH_LINK.fullmatch(text.strip())
    make = FAMILIES[name].at_level
    level = float(found[1]) if make and (found := _WITH_LEVEL.fullmatch(text.strip())) else None
    if "(" in text and not match and level is None:
        raise ConjugoError(
            f"{text} is not supported: a family takes only its link, as in binomial(probit), or "
            "a quantile its level, as in quantile(0.9)."
        )
    if name in ("bernoulli", "binomial"):
        name = "binomial" if has_trials else "bernoulli"
    family = FAMILIES[name]
    if make and level is not None:
        family, name, match = make(level), f"{name}({level!r})", None
    implied = spelling.lower() if spelling.lower() in chances.LINKS else None
    asked = {one for one in (link, match and match[2], implied) if one}
    if len(asked) > 1 or not asked <= set(family.links):
        wanted = " and ".join(sorted(asked))
        raise ConjugoError(f"The {name} family takes the link {' or '.join(family.links)}, not {wanted}.")
    if has_trials and not family.has_trials:
        raise ConjugoError(
            f"The response is written as successes out of trials, which the {name} family does not take. "
            "Choose the binomial family or, to model a ratio, write I(a/b)."
        )
    if family.has_trials and not has_trials:
        raise ConjugoError(f"The {name} family needs a response written as successes/trials.")
    return replace(family, name=name, link=asked.pop() if asked else family.links[0])
