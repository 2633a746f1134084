"""Times `load` beside pgmpy and pyAgrum in each format, and checks that all agree."""

import argparse
import gzip
import logging
import tempfile
from pathlib import Path

import numpy as np
import pyagrum as gum
from pgmpy import readwrite
from timing import in_new_process, once, print_machine, print_table, race

import bncount as bn
from bncount.core.table import aligned
from bncount.interop import from_pgmpy, from_pyagrum

PGMPY_READERS = {
    ".bif": readwrite.BIFReader,
    ".bifxml": readwrite.XMLBIFReader,
    ".xdsl": readwrite.XDSLReader,
}
FIRST_CALL = "import timing; from bncount import load; print(timing.once(lambda: load({!r}))[0])"


def check(found, model):
    """pyAgrum reads BIF and NET in single precision."""
    assert found.graph == model.graph
    for node in model.graph.nodes:
        values = aligned(found[node], model[node].states)
        np.testing.assert_allclose(values, model[node].values, atol=1e-6)


def measure(path, model):
    ours = {"load": lambda: bn.load(path), "save": lambda: bn.save(model, path.with_stem("copy"))}
    assert bn.load(path) == model
    row = {"format": path.suffix, "MB": path.stat().st_size / 1e6}
    row["first load, s"] = in_new_process(FIRST_CALL.format(str(path)))[0]
    row |= {f"{name}, s": seconds for name, seconds in race(ours, rounds=3).items()}
    # pgmpy's NET reader scans the whole file once for each node. pyAgrum misreads XDSL.
    if reader := PGMPY_READERS.get(path.suffix):
        seconds, network = once(lambda: reader(str(path)).get_model())
        check(from_pgmpy(network), model)
        seconds = min(seconds, once(lambda: reader(str(path)).get_model())[0])
        row["pgmpy / load"] = seconds / row["load, s"]
    if path.suffix != ".xdsl":
        check(from_pyagrum(gum.loadBN(str(path))), model)
        seconds = race({"load": lambda: gum.loadBN(str(path))}, rounds=3)["load"]
        row["pyAgrum / load"] = seconds / row["load, s"]
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", type=Path, help="a .bif.gz file, such as munin")
    source = parser.parse_args().network
    logging.disable(logging.WARNING)
    print_machine("pgmpy", "pyagrum")
    model = bn.load(source)
    with tempfile.TemporaryDirectory() as folder:
        original = Path(folder, "network.bif")
        original.write_bytes(gzip.decompress(source.read_bytes()))
        rows = [measure(original, model)]
        for suffix in ".bifxml", ".net", ".xdsl":
            bn.save(model, original.with_suffix(suffix))
            rows.append(measure(original.with_suffix(suffix), model))
    print_table(f"{source.name}: {len(model.graph.nodes):,} nodes", rows)


if __name__ == "__main__":
    main()
