"""The results of the sampling benchmark as Markdown tables and a chart."""

import itertools
import statistics

from benchmarks.workloads import CORE

AGREEMENT = 5.5  # standard errors; chance exceeds it once in 2,600 comparisons of 10,000 means


def _figure(value):
    return "" if value is None else f"{float(f'{value:.2g}'):,g}"


def _cost(result):
    found = result["divergences"] > 0, result["rhat"] > result["rhat_limit"], result["gap"] > AGREEMENT
    flaws = "".join(itertools.compress("drx", found))
    return _figure(result["cost"]) + (f" ({flaws})" if flaws else "")


def lead(row):
    """How many times faster the first tool is than the best of the others."""
    ours, *peers = [result["cost"] for result in row["tools"].values()] or [None]
    return min(peers) / ours if peers else None


def _table(title, results, cell, extra=None):
    tools = list(dict.fromkeys(tool for row in results.values() for tool in row["tools"]))
    lines = [["Workload", *tools, *["Lead"] * bool(extra)], ["---", *["--:"] * (len(tools) + bool(extra))]]
    for name, row in results.items():
        cells = [cell(row["tools"][tool]) if tool in row["tools"] else "" for tool in tools]
        lines.append(
            [name + ("" if row["real"] else " (simulated)"), *cells, *([extra(row)] if extra else [])]
        )
    return "\n".join([f"### {title}", "", *(f"| {' | '.join(line)} |" for line in lines), ""])


def _overall(leads):
    mean = statistics.geometric_mean(leads)
    return f"Geometric mean lead over the best peer on {len(leads)} core workloads: {mean:.1f}x.\n"


def markdown(results):
    leads = [lead(row) for name, row in results.items() if name in CORE and lead(row)]
    parts = [
        _table(
            "Seconds per 1,000 effective draws",
            results,
            _cost,
            lambda row: _figure(lead(row)) + "x" * bool(lead(row)),
        ),
        "d: divergences. r: R-hat over 1.01, with allowance for chance among hundreds of parameters. "
        f"x: a posterior mean disagrees with the first tool's by over {AGREEMENT} standard errors.\n",
        _overall(leads) if leads else "",
        _table("Seconds for the whole process", results, lambda result: _figure(result["process"])),
        _table(
            "Microseconds per gradient",
            results,
            lambda result: _figure(result["gradient"] and 1e6 * result["gradient"]),
        ),
        _table("Peak memory in MB", results, lambda result: _figure(result["megabytes"])),
    ]
    return "\n".join(parts)


def chart(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    tools = list(dict.fromkeys(tool for row in results.values() for tool in row["tools"]))
    for tool, marker in zip(tools, "osD^vP*", strict=False):
        points = [(row["tools"][tool]["cost"], name) for name, row in results.items() if tool in row["tools"]]
        ours = tool == tools[0]
        axes.scatter(
            *zip(*points, strict=True),
            label=tool,
            marker=marker,
            s=70 if ours else 28,
            c="black" if ours else None,
        )
    axes.set(xscale="log", xlabel="seconds per 1,000 effective draws (less is better)")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.set_axisbelow(True)
    figure.legend(loc="outside upper center", ncols=len(tools), frameon=False)
    figure.savefig(path, dpi=130)
