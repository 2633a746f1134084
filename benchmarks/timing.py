"""Timing and reporting that the benchmarks share."""

import os
import platform
import statistics
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def race(calls: dict, rounds: int = 5) -> dict[str, float]:
    """Median seconds of each call, which must be warm. They take turns, to share the noise."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            deadline = time.perf_counter() + 0.25
            while (start := time.perf_counter()) < deadline:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def once(call):
    """Return the seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def in_new_process(code: str) -> list[float]:
    """Run code beside the benchmarks, and return the numbers that it prints."""
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, check=True)
    return [float(word) for word in done.stdout.split()]


def peak_megabytes(reset: bool = False) -> float:
    """The most memory that this process has held. Linux only."""
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def print_machine(*packages: str) -> None:
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    print(f"{CORES} cores, {platform.machine()}, Python {platform.python_version()}, {versions}")


def print_table(title: str, rows: list[dict]) -> None:
    def spell(value):
        return (
            f"{value:.3g}"
            if isinstance(value, float) and value < 1000
            else f"{value:,.0f}"
            if isinstance(value, int | float)
            else value
        )

    heads = list(rows[0])
    lines = [heads, ["---"] * len(heads), *([spell(row.get(h, "")) for h in heads] for row in rows)]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def geometric_means(rows: list[dict], heads: list[str]) -> dict:
    means = {head: statistics.geometric_mean(row[head] for row in rows) for head in heads}
    return {next(iter(rows[0])): "geometric mean"} | means
