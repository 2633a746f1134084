"""Draws the README's chart."""

import statistics
from pathlib import Path


def draw_times(seconds: dict[str, list[float]], title: str, path: Path) -> None:
    """A bar for each tool's geometric mean, and a dot for each of its times."""
    from matplotlib.figure import Figure

    means = {tool: statistics.geometric_mean(times) for tool, times in seconds.items()}
    tools = sorted(means, key=means.get, reverse=True)
    figure = Figure(figsize=(7.5, 2.7), layout="constrained")
    axes = figure.subplots()
    colours = ["#1f6feb" if tool == "bncount" else "#c3c9d1" for tool in tools]
    axes.barh(tools, [means[tool] for tool in tools], color=colours, height=0.65)
    for row, tool in enumerate(tools):
        label = f"{means[tool]:.2g} s"
        if tool != "bncount":
            label += f", {means[tool] / means['bncount']:.0f} times as long"
            axes.plot(seconds[tool], [row] * len(seconds[tool]), ".", color="#57606a", markersize=4)
        end = max(seconds[tool]), row
        axes.annotate(label, end, xytext=(7, 0), textcoords="offset points", va="center")
    axes.set_xlim(0, 1.35 * max(map(max, seconds.values())))
    axes.set_xlabel("seconds (bars: geometric means; dots: networks)")
    axes.set_title(title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    figure.savefig(path, dpi=150)
