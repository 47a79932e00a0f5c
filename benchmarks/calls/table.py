"""The results as one Markdown table."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

Result = dict[str, Any]  # a call on one input, with its timings and its baseline's at each scale
_HEADER = (
    "| Call | Model | Small | Large | MB | Baseline | Small | Large | Longest |",
    "|---|---|--:|--:|--:|---|--:|--:|--:|",
)


def _figure(value: float) -> str:
    if not math.isfinite(value):
        return "stopped" if value > 0 else ""
    return f"{float(f'{value:.2g}'):,g}"


def _at(result: Result, scale: str, key: str = "seconds") -> float:
    return result.get(scale, {}).get(key, math.nan)


def _ratio(result: Result) -> float:
    ratio = _at(result, "100") / _at(result, "100", "baseline")
    return -1 if math.isnan(ratio) else ratio


def _line(result: Result, longest: float) -> str:
    ours = _at(result, "1"), _at(result, "100"), _at(result, "100", "megabytes")
    theirs = _at(result, "1", "baseline"), _at(result, "100", "baseline"), longest
    cells = [
        f"`{result['call']}`",
        result["model"],
        *map(_figure, ours),
        result["against"],
        *map(_figure, theirs),
    ]
    return f"| {' | '.join(cells)} |"


def markdown(results: Iterable[Result], *, every: bool) -> str:
    """Unless `every` model is wanted, a call shows the one on which it is slowest against its baseline."""
    calls = defaultdict(list)
    for result in results:
        calls[result["call"], result["against"], every and result["model"]].append(result)
    lines = list(_HEADER)
    for group in calls.values():
        times = [seconds for one in group if not math.isnan(seconds := _at(one, "100"))]
        lines.append(_line(max(group, key=_ratio), max(times) if times[1:] else math.nan))
    return "\n".join(lines)
