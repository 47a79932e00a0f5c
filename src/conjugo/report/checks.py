"""The sections that judge a fit: convergence, predictive checks and prior sensitivity."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from conjugo.errors import ConjugoError
from conjugo.inference.checks.battery import FALSE_ALARMS, examine, in_words
from conjugo.model import Observation
from conjugo.model.encoding import Encoder
from conjugo.plots.chains import ranks, traces, worst_mixing
from conjugo.plots.layout import Plot
from conjugo.plots.predictive import overlays
from conjugo.plots.residuals import NOTE, PANEL, residual_panels
from conjugo.plots.selection import has_model
from conjugo.report.blocks import Block, Section, Table, Text, images, more_rows
from conjugo.report.sensitivity import NOTABLE, Sensitivity, sensitivities
from conjugo.results import Posterior
from conjugo.results.text import reported

_MOST_CHAIN_PANELS = 6
_MOST_RESPONSES = 6
_MOST_PRIORS = 60
NO_MODEL = "These draws came from Python functions, with no model behind them."


def _chains(posterior: Posterior) -> Iterator[Block]:
    captions = {
        traces: "Traces, a colour for each chain. They should overlap, and ticks below mark divergences.",
        ranks: "The ranks of each chain's draws among all draws. Bars should be level with the dashed line.",
    }
    names, note = worst_mixing(posterior, _MOST_CHAIN_PANELS)
    for draw, caption in captions.items():
        yield images(replace(draw(posterior, names), note=note), caption)


def _response(posterior: Posterior, encoder: Encoder, term: Observation, section: Section) -> Iterator[Block]:
    found = examine(posterior, encoder, term)
    if not found.checks:
        raise ConjugoError(found.skipped[-1].partition(". ")[2])
    if failed := [at for at, check in enumerate(found.checks) if check.fails]:
        section.findings += found.problems
    else:
        count = f"all {len(found.checks)} checks" if len(found.checks) > 1 else "its one check"
        section.remarks.append(f"The model of {term.name} passes {count}.")
    yield Table(found.table(), (2, 3, 4), failed)
    if panels := list(residual_panels(posterior, found)):
        yield images(Plot(panels, PANEL), NOTE)
    if made := found.replicates:
        caption = f"{term.name} against {len(made.draws):,} data sets drawn from the fitted model."
        if made.censored.any():
            caption += " For the statistics, censored values are filled in from the model."
        yield images(overlays([made]), caption)
    yield from (Text(reason, "missing") for reason in found.skipped)


def checks(posterior: Posterior, encoder: Encoder) -> Section:
    section, responses = Section("checks", "Checks"), posterior.model.responses
    for term in responses[:_MOST_RESPONSES]:
        section.attempt(f"check of {term.name}", partial(_response, posterior, encoder, term, section))
    if any(isinstance(block, Table) for block in section.blocks):
        text = (
            "p is the chance of a replicate as extreme as the data. A right model fails some check about "
            f"{FALSE_ALARMS:.0%} of the time. Passing does not prove a model right. For columns that the "
            "model leaves out, use fit.check(data, by=name)."
        )
        section.blocks.insert(0, Text(text))
    if rest := responses[_MOST_RESPONSES:]:
        section.blocks.append(Text(f"fit.check() checks the other {len(rest):,} responses."))
    if not responses:
        why = (
            "The model has no response."
            if has_model(posterior.model) or not posterior.model.parameters
            else NO_MODEL
        )
        section.blocks.append(Text(f"No predictive checks. {why}", "missing"))
    section.blocks.append(Text("Convergence", "heading"))
    if posterior.plan.sampled:
        section.blocks.append(Text(str(replace(posterior.diagnostics, problems=[]))))
        section.attempt("plots of the chains", partial(_chains, posterior))
    else:
        section.blocks.append(Text("No Markov chain was run, so there is no convergence to check."))
    return section


def _sensitivity_row(found: Sensitivity) -> list[str]:
    if found.excuse:
        return [found.prior, found.excuse, "", "", ""]
    at = int(found.moves.argmax())
    shift, change = found.shifts[at], math.expm1(found.stretches[at])
    influence = "matters" if found.matters else "slight" if 3 * found.error < NOTABLE else "within noise"
    return [found.prior, influence, found.names[at], f"{shift:+z.2f} sd", f"{change:+z.0%}"]


def _sensitivity(posterior: Posterior, encoder: Encoder, section: Section) -> Iterator[Block]:
    model = posterior.model
    if not model.parameters:
        raise ConjugoError("The model has no unknowns.")
    if not has_model(model):
        raise ConjugoError(NO_MODEL)
    if not (model.factors or any(term.counts.any() for term in model.observations)):
        section.findings.append("There are no observed values, so the estimates are those of the prior.")
        raise ConjugoError("With no observed values, the prior decides everything.")
    names = reported(model, encoder)
    order = {name: at for at, name in enumerate(names)}
    found = sorted(
        sensitivities(posterior, names), key=lambda s: (not s.matters, order.get(s.prior, len(order)))
    )
    yield Text(
        "Each top-level prior is raised to a power, which makes it firmer, by weighting the draws. The table "
        "gives the estimate that moves most when the power doubles. A prior matters if a mean moves by more "
        f"than {NOTABLE:g} posterior sd, or an sd by about {NOTABLE / 2:.0%}, beyond sampling noise."
    )
    header = ["prior of", "influence", "moves most", "its mean", "its sd"]
    rest = more_rows(len(found) - _MOST_PRIORS, "more priors")
    flagged = [at for at, one in enumerate(found) if one.matters]
    yield Table([header, *map(_sensitivity_row, found[:_MOST_PRIORS]), *rest], (3, 4), flagged)
    if flagged:
        noun = "priors" if len(flagged) > 1 else "prior"
        priors = f"{noun} of {in_words([found[at].prior for at in flagged])}"
        section.findings.append(f"The estimates depend on the {priors}, and not on the data alone.")
    elif unknown := [
        one.prior for one in found if one.excuse.startswith("unknown") or 3 * one.error >= NOTABLE
    ]:
        section.remarks.append(f"The influence of the prior could not be measured for {in_words(unknown)}.")
    else:
        section.remarks.append("The main estimates hardly move when a prior is made firmer or weaker.")


def prior_sensitivity(posterior: Posterior, encoder: Encoder) -> Section:
    section = Section("sensitivity", "Prior sensitivity")
    section.attempt("sensitivity analysis", partial(_sensitivity, posterior, encoder, section))
    return section
