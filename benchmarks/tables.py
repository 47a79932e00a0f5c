"""Markdown tables, and the results of the sampling benchmark by workload and tool."""

import math
import statistics

from benchmarks.tools import TOOLS
from benchmarks.workloads import WORKLOADS


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def figure(value):
    return f"{float(f'{value:.2g}'):,g}"


def _cost(result):
    return "" if result is None else figure(result["cost"]) + ("" if result["ok"] else " (!)")


def _peers(row):
    return [result for tool, result in row.items() if not tool.startswith("conjugo")]


def lead(row):
    """How many times faster conjugo is than the best of the others."""
    return min(one["cost"] for one in _peers(row)) / row["conjugo"]["cost"]


def _gap(row):
    """The largest between a scalar's means by conjugo and by a peer with sound draws, in standard errors."""
    ours = row["conjugo"]["means"]
    pairs = [
        (ours[name], other)
        for one in _peers(row)
        if one["ok"]
        for name, other in one["means"].items()
        if name in ours
    ]
    return f"{max(abs(a[0] - b[0]) / math.hypot(a[1], b[1]) for a, b in pairs):.1f}" if pairs else ""


def _compared(results):
    return {name: row for name, row in results.items() if "conjugo" in row and _peers(row)}


def _table(rows):
    tools = [tool for tool in TOOLS if any(tool in row for row in rows.values())]
    lines, compared = (
        [["Workload", *tools, "Lead", "Gap"], ["---", *["--:"] * (len(tools) + 2)]],
        _compared(rows),
    )
    for name, row in rows.items():
        label = name if next(iter(row.values()))["real"] else f"{name} (simulated)"
        verdict = [f"{figure(lead(row))}x", _gap(row)] if name in compared else ["", ""]
        lines.append([label, *(_cost(row.get(tool)) for tool in tools), *verdict])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _summary(title, rows):
    if not (compared := _compared(rows)):
        return ""
    leads, sound = list(map(lead, compared.values())), sum(row["conjugo"]["ok"] for row in compared.values())
    return (
        f"{title}: a geometric mean lead of {statistics.geometric_mean(leads):.0f}x, "
        f"from {figure(min(leads))}x to {figure(max(leads))}x. {sound} of {len(leads)} are ok."
    )


def _by_group(results):
    groups = {}
    for name, row in results.items():
        if row:
            groups.setdefault(WORKLOADS[name].group, {})[name] = row
    return groups


def markdown(results):
    parts = [
        part for group, rows in _by_group(results).items() for part in (_table(rows), _summary(group, rows))
    ]
    return "\n\n".join(filter(None, [*parts, _summary("all", results)]))


def chart(results, path):
    from matplotlib.figure import Figure

    groups = _by_group(_compared(results))
    picture = Figure(figsize=(7.5, 1 + 0.16 * sum(map(len, groups.values()))), layout="constrained")
    axes = picture.subplots()
    for group, rows in groups.items():
        names = sorted(rows, key=lambda name: -lead(rows[name]))
        axes.scatter([lead(rows[name]) for name in names], names, label=group, s=22)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="times faster than the best peer")
    axes.margins(y=0.01)
    axes.tick_params(axis="y", labelsize=8)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.set_axisbelow(True)
    picture.legend(loc="outside upper center", ncols=len(groups), frameon=False)
    picture.savefig(path, dpi=130)
