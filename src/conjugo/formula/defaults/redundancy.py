"""Fixed columns that add nothing to the others: dropped, refused, or left to their priors."""

import math
from collections import Counter
from dataclasses import asdict

import numpy as np

from conjugo.errors import ConjugoError, listed
from conjugo.formula.defaults.measures import Measures
from conjugo.formula.estimability import learn_aliases
from conjugo.formula.expansion import term_name
from conjugo.formula.geometry import Centring, centre_columns, made_from, redundant_columns
from conjugo.formula.priors import Priors
from conjugo.formula.terms.fixed import Fixed
from conjugo.ir import Array


def _refusal(fixed: Fixed, factor: Array, at: int, redundant: list[int]) -> ConjugoError:
    columns = fixed.all_columns
    name = fixed.name_of(columns[at])
    sources = [columns[other].name for other in made_from(factor, at, redundant)]
    if at - redundant.index(at) >= len(factor):
        widest, count = Counter(term_name(column.term) for column in columns[::-1]).most_common(1)[0]
        return ConjugoError(
            f"There are more coefficients ({len(columns):,}) than rows to estimate them from. Remove terms "
            f"such as {widest}, which has {count:,}, or give 'coefficients' a proper prior, "
            "such as Horseshoe()."
        )
    if sources in ([], ["Intercept"]):
        problem = f"{name} is constant in the rows used, so it has no effect to estimate"
    else:
        problem = f"{name} is collinear with {listed(sources)}, so the data cannot tell their effects apart"
    return ConjugoError(f"{problem}. Remove {term_name(columns[at].term)}, or give {name} a proper prior.")


def _drop(fixed: Fixed, plain: Array, dropped: list[int], redundant: list[int], priors: Priors) -> None:
    keys = map(fixed.prior_keys, fixed.all_columns)
    fixed.state |= {
        "dropped": dropped,
        "aliases": list(map(asdict, learn_aliases(plain, dropped, redundant))),
        "given": {names[0]: repr(prior) for names in keys if (prior := priors.find(*names)) is not None},
    }
    fixed.predictor.formula.notes.append(fixed.dropped_note)


def learn_columns(fixed: Fixed, measures: Measures, priors: Priors) -> Centring:
    """Drop the columns that empty cells make redundant. Others that are redundant need a prior to stay."""
    columns, counts, own = fixed.all_columns, measures.counts, measures.factors[fixed.predictor.prefix]
    factors = [own.weighted / math.sqrt(measures.weight), own.plain / math.sqrt(counts["all"])]
    for factor in factors[: 1 + (counts["used"] < counts["all"])]:
        centring = centre_columns(columns, factor)
        if not (redundant := redundant_columns(factor, centring.spreads)):
            if factor is not factors[0]:
                note = "Some coefficients rest on their priors: their rows have no response."
                fixed.predictor.formula.notes.append(note)
            return centring
    dropped = [at for at in redundant if not priors.is_proper(*fixed.prior_keys(columns[at]))]
    for at in dropped:
        if not columns[at].crosses_factor:
            raise _refusal(fixed, factor, at, redundant)
    if dropped:
        _drop(fixed, own.plain, dropped, redundant, priors)
    return centre_columns(fixed.columns, np.delete(factor, dropped, axis=1))


def check_beside_wide(fixed: Fixed, whole: Array, within: Array, priors: Priors) -> list[int]:
    """The columns that wide terms make redundant. Both factors are of centred columns of unit size."""
    ones = np.ones(whole.shape[1])
    redundant = sorted(set(redundant_columns(within, ones)) - set(redundant_columns(whole, ones)))
    wide, margins = listed([term.name for term in fixed.wide]), []
    for column in (fixed.columns[at] for at in redundant):
        name, texts = fixed.name_of(column), {node.text for node in column.term}
        if priors.is_proper(*fixed.prior_keys(column)):
            continue
        if not any(texts <= {node.text for node in term.coding.term} for term in fixed.wide):
            raise ConjugoError(
                f"{name} is collinear with {wide}, so the data cannot tell their effects apart. Remove "
                f"{term_name(column.term)}, give it a proper prior, or write a group term such as (1 | g)."
            )
        margins.append(name)
    if margins:
        note = f"These rows cannot tell {listed(margins)} from {wide}, so the two rest on their priors."
        fixed.predictor.formula.notes.append(note)
    return redundant
