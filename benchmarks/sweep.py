"""Times every public call: in each container, on extreme shapes, warm and first, beside peers.

A cell gives our milliseconds and, in brackets, how many times faster that is than the peer.
"""

import argparse
import gc
import logging
import multiprocessing
import re
import statistics
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import sweep_model_cases  # noqa: F401 - it registers its cases
import sweep_row_cases  # noqa: F401
import sweep_search_cases  # noqa: F401
from sweep_inputs import FORMS, GROWTH, READING, SHAPES, commands, file_job
from sweep_registry import CASES, KINDS, Race
from timing import in_new_process, once, print_machine, print_table

import bncount as bn

USUAL_FORM = "pandas categoricals"
COMMAND_SHAPES = "100 rows", "30 x 300k"
WORST = 15

MANY_GRAPHS = """
import numpy as np, timing, bncount as bn
rng = np.random.default_rng(0)
data = {v: rng.integers(2 + v % 5, size=20_000, dtype=np.uint8) for v in range(60)}
for fitted in range(1, 501):
    nodes = rng.permutation(60)[: rng.integers(3, 60)].tolist()
    parents = {v: rng.permutation(nodes[:i])[: rng.integers(4)] for i, v in enumerate(nodes)}
    rows = rng.integers(100, 20_000)
    bn.fit(bn.Graph.from_parents(parents), {v: data[v][:rows] for v in nodes})
    if fitted % 100 == 0:
        print(timing.peak_megabytes())
"""


def warm(call):
    """The median seconds of a call after its first, and its result. Slow calls run only once."""
    first, result = once(call)
    times = []
    gc.disable()  # with the peers' packages loaded, one pause outweighs most calls
    # The first few calls may still be given fresh memory, which is slow.
    while first < 1.5 and sum(times) < (0.4 if len(times) < 12 else 0.02):
        times.append(once(call)[0])
    gc.enable()
    return statistics.median(times or [first]), result


def first_call(case):
    warnings.simplefilter("ignore", bn.DataWarning)
    job = SHAPES["100 rows"]()
    job.codes = job.network.draw(job.rows)  # which compiles nothing
    return once(ours(CASES[case](job.usual)))[0]


def ours(built):
    return built.ours if isinstance(built, Race) else built


def build(case, form):
    suits = form is not None and (KINDS[case] != "model" or form.job.is_new_model)
    return CASES[case](form) if suits else None


class Sweep:
    def __init__(self, options):
        self._options, self.ratios = options, []
        files = {Path(p).name.split(".")[0]: partial(file_job, p) for p in options.networks}
        self._shapes = SHAPES | files

    def _chosen(self, kind, names):
        return [name for name in names if re.search(getattr(self._options, kind), name)]

    def _cell(self, case, form, where, peers=None):
        """`peers` remembers their times on each input. Without it, they are left out."""
        if (built := build(case, form)) is None:
            return ""
        seconds, result = warm(ours(built))
        if peers is None or not isinstance(built, Race):
            return milliseconds(seconds)
        if form.lazy not in peers:
            peers[form.lazy] = warm(built.prepare())
        slow, theirs = peers[form.lazy]
        built.check(result, theirs)
        ratio = {"call": case, "on": where, "ms": seconds * 1e3, "peer": built.peer}
        self.ratios.append(ratio | {"x peer": slow / seconds})
        return f"{milliseconds(seconds)} ({slow / seconds:.3g})"

    def calls(self):
        rows = {case: {"call": case} for case in self._chosen("calls", CASES)}
        for shape in self._chosen("shapes", self._shapes):
            form = self._shapes[shape]().usual
            for case, row in rows.items():
                row[shape] = self._cell(case, form, shape, {})
        report(f"Each call, warm, on {USUAL_FORM}", rows.values())

    def containers(self):
        rows = {name: {"container": name} for name in self._chosen("containers", FORMS)}
        for shape in self._chosen("shapes", self._shapes):
            job, peers = self._shapes[shape](), {}
            for name, row in rows.items():
                row[shape] = self._cell("fit", FORMS[name](job), f"{shape}, {name}", peers)
                peers = {lazy: timed for lazy, timed in peers.items() if lazy is job.in_polars}
        report("fit from each container, beside a Polars group-by", rows.values())

    def readers(self):
        cases = [case for case in self._chosen("calls", CASES) if KINDS[case] == "source"]
        for shape in self._chosen("shapes", READING):
            job, rows = READING[shape](), []
            for name in self._chosen("containers", FORMS):
                form = FORMS[name](job)
                rows.append({"container": name} | {c: self._cell(c, form, shape) for c in cases})
            report(f"Each call that takes any source, from each container: {shape}", rows)

    def growth(self):
        """A ratio well over 10 is marked. Searches over all pairs of columns may reach 100."""
        cases = [(case, USUAL_FORM) for case in self._chosen("calls", CASES)]
        cases += [("fit", name) for name in self._chosen("containers", FORMS) if name != USUAL_FORM]
        rows = [{"call": c if name == USUAL_FORM else f"{c}, {name}"} for c, name in cases]
        for axis in self._chosen("shapes", GROWTH):
            jobs = [GROWTH[axis](scale) for scale in (1, 10)]
            for (case, name), row in zip(cases, rows, strict=True):
                forms = [job.usual if name == USUAL_FORM else FORMS[name](job) for job in jobs]
                row[axis] = ""
                if all(calls := [build(case, form) for form in forms]):
                    small, large = (warm(ours(call))[0] for call in calls)
                    row[axis] = f"{large / small:.1f}" + " !" * (large > 20 * small)
        report("Time for ten times the rows, the columns, or the states and rows", rows)

    def first(self):
        """Each call gets a new process, forked from one that has only imported the packages."""
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["bncount", "pandas", "polars", "pyarrow.parquet"])
        cases = self._chosen("calls", CASES)
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            times = map(milliseconds, pool.map(first_call, cases))
            rows = [{"call": case, "ms": ms} for case, ms in zip(cases, times, strict=True)]
        report("The first call after import, on 100 rows", rows)

    def command(self):
        rows = {}
        for shape in self._chosen("shapes", COMMAND_SHAPES):
            for name, arguments in commands(job := self._shapes[shape]()).items():
                if self._chosen("calls", [name]):
                    line = [sys.executable, "-m", "bncount", *map(str, arguments)]
                    seconds, _ = once(partial(subprocess.check_output, line, cwd=job.folder))
                    rows.setdefault(name, {"command": name})[shape] = milliseconds(seconds)
        report("The command, from start to exit", rows.values())

    def memory(self):
        peaks = dict(zip(range(100, 501, 100), in_new_process(MANY_GRAPHS), strict=True))
        row = {f"{fits} graphs": peak for fits, peak in peaks.items()}
        print_table("Peak MB of one process that fits different graphs", [row])
        assert peaks[500] < 1.1 * peaks[100], "memory grows with the number of graphs"


def report(title, rows):
    if rows := list(rows):
        print_table(title, rows)


def milliseconds(seconds):
    return f"{seconds * 1e3:.3g}" if seconds < 1 else f"{seconds * 1e3:,.0f}"


def main():
    parts = "calls", "containers", "readers", "growth", "first", "command", "memory"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help="model files, to add as shapes")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    for kind in "calls", "containers", "shapes":
        parser.add_argument(f"--{kind}", default="", metavar="REGEX", help=f"only these {kind}")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    warnings.simplefilter("ignore", bn.DataWarning)  # extreme shapes look like mistakes
    logging.disable(logging.WARNING)
    print_machine("jax", "pandas", "polars", "pyarrow", "pyagrum", "scikit-learn")
    sweep = Sweep(options)
    for part in options.parts:
        print(f"\n({part}: {once(getattr(sweep, part))[0]:.0f} s)")
    report("The worst ratios", sorted(sweep.ratios, key=lambda r: r["x peer"])[:WORST])


if __name__ == "__main__":
    main()
