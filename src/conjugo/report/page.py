"""The verdict, and the page that puts it first."""

from dataclasses import dataclass
from typing import Any

from conjugo.files import PathArgument, check_writable, replacing
from conjugo.graphs.nodes import printable
from conjugo.inference.checks.battery import in_words
from conjugo.inference.options import Options
from conjugo.model.encoding import Encoder
from conjugo.report.blocks import Section, Text, words
from conjugo.report.checks import checks, prior_sensitivity
from conjugo.report.estimates import estimates
from conjugo.report.provenance import algebra_section, model_section, plan_section, reproduction
from conjugo.results import Posterior
from conjugo.results.posterior import POINT_ESTIMATE


@dataclass(frozen=True)
class Verdict:
    """`level` is good, caution or bad. `details` are folded away, so that the estimates come soon."""

    level: str
    headline: str
    points: list[str]
    details: list[str]


def _computation(posterior: Posterior) -> str:
    plan = posterior.plan
    if plan.sampled:
        return str(posterior.diagnostics).split("\n")[0]
    if plan.integrated and not posterior.sample.from_point_estimate:
        return "No Markov chain was needed: every draw is independent and comes from the posterior itself."
    if (plan.exact or plan.integrated) and posterior.sample.from_point_estimate:
        return "Given the maximised values, the posterior is exact."
    return "The posterior is exact." if plan.exact else "The model has no unknowns."


def _verdict(posterior: Posterior, judged: list[Section]) -> Verdict:
    diagnostics, findings = posterior.diagnostics, [one for section in judged for one in section.findings]
    if not diagnostics.ok:
        advice = "What follows comes from the same draws, and is shown only to help find the cause."
        return Verdict("bad", "Do not rely on these results.", [*diagnostics.problems, advice], [])
    if posterior.sample.from_point_estimate:
        findings.insert(0, POINT_ESTIMATE)
    details = [_computation(posterior), *(one for section in judged for one in section.remarks)]
    blocks = [block for section in judged for block in section.blocks]
    details += [block.text for block in blocks if isinstance(block, Text) and block.style == "missing"]
    if findings:
        headline = "The computation passed its checks, but read the estimates with care."
        return Verdict("caution", headline, findings, details)
    return Verdict("good", "No check found a problem.", [], details)


def _render(**values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("conjugo.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(values, words=words)


def write_report(posterior: Posterior, options: Options, encoder: Encoder, path: PathArgument) -> None:
    check_writable(path)
    model = posterior.model
    judged = [checks(posterior, encoder), prior_sensitivity(posterior, encoder)]
    subjects = [term.name for term in model.responses] or model.reported or ["an empty model"]
    page = _render(
        title=encoder.formula or f"A fit of {in_words(subjects)}",
        subtitle=str(encoder.heading).removeprefix(encoder.formula).strip(", ") if encoder.formula else "",
        verdict=_verdict(posterior, judged),
        sections=[
            estimates(posterior, encoder),
            *judged,
            model_section(model, encoder),
            plan_section(posterior),
            algebra_section(posterior),
            reproduction(posterior, options, encoder),
        ],
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
