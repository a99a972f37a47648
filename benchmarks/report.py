"""From samples to the results, which are what the JSON holds, and from those to tables and a chart."""

import math
import statistics
from pathlib import Path
from typing import Any

from contests import OURS, Row, Series

Json = dict[str, Any]


def summarise(samples: list[float]) -> Json:
    return {"median": statistics.median(samples), "min": min(samples), "max": max(samples), "samples": samples}


def compare(row: Row, samples: dict[str, list[float]]) -> Json:
    """A ratio above 1 means that we are ahead."""
    ours = summarise(samples[OURS])
    peers = []
    for name, theirs in ((name, summarise(each)) for name, each in samples.items() if name != OURS):
        ratio = ours["median"] / theirs["median"] if row.more_is_better else theirs["median"] / ours["median"]
        target = row.targets.get(name)
        peers.append({"name": name, **theirs, "ratio": ratio, "target": target, "met": target and ratio >= target})
    return {"work": row.title, "unit": row.unit, OURS: ours, "limit": row.limit, "peers": peers}


def growth(series: Series, samples: dict[int, list[float]]) -> Json:
    """The exponent is that of a power law through the last two sizes, where fixed costs matter least: 1 is linear."""
    points = [{"size": size, **summarise(each)} for size, each in samples.items()]
    smaller, larger = points[-2:]
    exponent = math.log(larger["median"] / smaller["median"], larger["size"] / smaller["size"])
    return {"work": series.title, "unit": series.unit, "points": points, "exponent": exponent}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(summary: Json) -> str:
    return f"{number(summary['median'])} ({number(summary['min'])}-{number(summary['max'])})"


def table(heading: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, ["---"] * len(heading), *rows])


def comparison_table(results: list[Json]) -> str:
    rows = []
    for result in results:
        start = [f"{result['work']} ({result['unit']})", spread(result[OURS])]
        for peer in result["peers"]:
            target = f"{peer['target']:g}x, {'met' if peer['met'] else '**missed**'}" if peer["target"] else ""
            if result["limit"]:
                verdict = "met" if result[OURS]["median"] <= result["limit"] else "**missed**"
                target = f"at most {result['limit']:g}, {verdict}"
            rows.append([*start, peer["name"], spread(peer), f"{number(peer['ratio'])}x", target])
            start = ["", ""]
    return table(["Work", OURS, "Peer", "Its figure", "Ratio", "Target"], rows)


def growth_table(results: list[Json]) -> str:
    rows = [
        [
            f"{result['work']} ({result['unit']})",
            *(f"{point['size']:,}: {spread(point)}" for point in result["points"]),
            f"{result['exponent']:.2f}",
        ]
        for result in results
    ]
    return table(["Size: time", "", "", "", "", "Exponent"], rows)


def draw_growth(results: list[Json], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    for axes, result in zip(figure.subplots(1, len(results)), results):
        sizes, medians, lows, highs = ([p[key] for p in result["points"]] for key in ("size", "median", "min", "max"))
        axes.loglog(sizes, [medians[0] * size / sizes[0] for size in sizes], "--", color="grey", label="linear")
        axes.loglog(sizes, medians, "o-", label="median")
        axes.fill_between(sizes, lows, highs, alpha=0.2, label="range")
        axes.set(xlabel=result["work"], ylabel=result["unit"])
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.set_yticks(medians, [number(median) for median in medians])
        axes.minorticks_off()
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
