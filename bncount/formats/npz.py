"""Our own lossless format: a JSON header and flat arrays in a NumPy archive.

This is version 2 of the format. The archive is compressed. Each array of cells holds the tables of
all nodes end to end, in the order of `nodes`; each table is in C order, with axes `(*parents,
child)`. A Markov network's tables follow `cliques` instead, in their order and in their axes.

The arrays:

- `header` (uint8): JSON, described below.
- `counts` (int64 or float64): The cells. Absent for a model built by hand, and for a Markov
  network.
- `probabilities` (float64): The cells. Present only for a model.
- `potentials` (float64): The cells. Present only for a Markov network.
- `residue` (float64): After a subtraction of weighted counts: a bound on the error of each cell,
  then of `n_rows`.
- `counts_3`, `counts_3_keys` (as `counts`; uint64): If the table of node 3 is sparse: the counts
  that are not 0, and a row of words for each. `residue_3` and `residue_3_keys` are alike.
- `pseudo_3` (float64): If the model's table is sparse too: each state's pseudo-count, from which
  and `counts_3` it follows.

In an array of all the cells, a sparse table has one unused cell for each state of its node. A key
has each axis's code in the fewest bits that hold the axis's greatest. The child's are the lowest
bits of the last word, and the parents' go upwards from the last one. An axis that does not fit in a
word begins the word before it. Keys are in rising order.

The keys of the header:

- `format`, `version`: `"bncount"` and `2`. Version 1 lacks `listed`, `given`, `options`,
  `max_cells`, `shrink` and sparse tables.
- `arrays`: The names of the other arrays in the file.
- `nodes`: The names, written as labels.
- `parents`: For each node, its parents' positions in `nodes`.
- `cliques`: For a Markov network, in place of `parents`: each clique's positions in `nodes`, which
  are in order of first appearance.
- `converged`, `n_iter`: For a Markov network: how its fit ended, or `null` if it was built by hand.
- `states`: For each node, its labels.
- `n_rows`: With `counts`: the rows or weight counted.
- `declared`: With `counts`: the positions of the nodes whose states came from `states=`.
- `listed`: With `counts`: for each node, how many rows came with a list of categories or states
  that has each state. One number stands for all states.
- `given`: With `counts`: `[node, state, label]` by position, where the data had the state in
  another form: a label, or `{"spelled": text}` for a value that came as text.
- `options`: With `counts`: `[name, value]` for each of `weights`, `missing` and `unknown` that was
  not at its default. `null` stands for an array of weights.
- `expected`: `true` if EM filled in some of the `counts`, and otherwise absent.
- `prior`: For a model: `null`, a number, `{"bdeu": ess}`, `{"shrink": strength}`, or `{"nodes":
  [[position, is_table, values], ...]}`, whose `values` may be one of those. A `Table` is stored in
  the order of the node's own table.
- `max_cells`: The fit's, if it is not 2^28.
- `log_tiny`: By the position of a sparse table's node: the log of a pseudo-count that is too small
  for float64.

Text, integers and booleans are plain JSON. Any other label is an object with one key:

- `float`, `decimal`, `uuid`: Its text.
- `bytes`: Hexadecimal.
- `date`, `time`, `datetime`: ISO 8601. A time zone is kept as its offset.
- `timedelta`: `[days, seconds, microseconds]`.
- `tuple`: A list of labels.
- `pandas.Timestamp`, `pandas.Timedelta`, `pandas.Period`, `pandas.Interval`: The constructor's
  arguments, as labels. Loading needs pandas.

`save` refuses a label of any other type, and names it.
"""

import json
import math
import operator
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from tokenize import TokenError
from typing import IO, Any, TypeAlias, cast

import numpy as np

from bncount.core.errors import DataError
from bncount.core.flat_tables import FlatTables, flat
from bncount.core.graph import Graph, structure_of
from bncount.core.keys import keys_of, packing_of, words_of
from bncount.core.labels import Name, States, declared_labels
from bncount.core.labels.spelling import Spelling, number_in
from bncount.core.labels.vocabulary import Vocabulary, is_chosen
from bncount.core.layout import Layout, occurring
from bncount.core.limits import MAX_CELLS
from bncount.core.sparse import Formula, Sparse, posterior_mean
from bncount.core.table import Table, aligned, wrapped
from bncount.formats.json_labels import from_json, to_json
from bncount.models.counts import Counts
from bncount.models.flat_counts import FlatCounts, Residue
from bncount.models.markov import MarkovNetwork, Potentials, network_of
from bncount.models.model import Model, learned_model
from bncount.models.priors import BDeu, Prior, Shrink, checked_prior

Saved: TypeAlias = Counts | Model | MarkovNetwork
_Arrays: TypeAlias = dict[str, np.ndarray]

VERSION = 2

_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def write(obj: Saved, file: IO[bytes]) -> None:
    header: dict[str, Any] = {
        "format": "bncount",
        "version": VERSION,
        "nodes": [to_json(node) for node in obj.states],
        "states": [[to_json(label) for label in labels] for labels in obj.states.values()],
    }
    if isinstance(obj, MarkovNetwork):
        header |= {
            "cliques": flat(obj).structure.families,
            "converged": obj.converged,
            "n_iter": obj.n_iter,
        }
        arrays: dict[str, Any] = {"potentials": flat(obj).cells}
    else:
        arrays = _directed_parts(obj, header)
    header["arrays"] = list(arrays)
    text = json.dumps(header, allow_nan=False).encode()
    np.savez_compressed(file, header=np.frombuffer(text, np.uint8), **arrays)


def _directed_parts(obj: Counts | Model, header: dict[str, Any]) -> _Arrays:
    """Add to the header, and return the arrays."""
    graph = obj.graph
    header["parents"] = [family[:-1] for family in structure_of(graph).families]
    arrays: _Arrays = {}
    if (kept := obj if isinstance(obj, Counts) else obj.counts) is not None:
        counts = flat(kept)
        arrays |= _arrays_of("counts", counts)
        header["n_rows"] = counts.n_rows
        header["declared"] = [
            v for v, node in enumerate(graph.nodes) if counts.vocabularies[node].is_declared
        ]
        header |= _memory_to_json(counts)
        if counts.expected:
            header["expected"] = True
        if counts.residue is not None:
            arrays |= _arrays_of("residue", counts.residue.tables)
            arrays["residue"] = np.append(arrays["residue"], counts.residue.n_rows)
    if (max_cells := flat(cast(Any, obj)).max_cells) != MAX_CELLS:
        header["max_cells"] = int(min(max_cells, 2**63))
    if isinstance(obj, Model):
        arrays["probabilities"] = flat(obj).held
        for v, table in flat(obj).sparse.items():
            assert table.formula
            arrays[f"pseudo_{v}"] = table.formula.pseudo
            if table.formula.log_tiny > -math.inf:
                header.setdefault("log_tiny", {})[str(v)] = table.formula.log_tiny
            if kept is None:  # or the model's sparse tables are those of its counts
                arrays |= _sparse_arrays("counts", v, table)
        header["prior"] = _prior_to_json(obj)
    return arrays


def _arrays_of(name: str, tables: FlatTables) -> _Arrays:
    arrays = {name: tables.held}
    for v, table in tables.sparse.items():
        arrays |= _sparse_arrays(name, v, table)
    return arrays


def _sparse_arrays(name: str, v: int, table: Sparse) -> _Arrays:
    words = words_of(table.keys).astype(np.uint64, copy=False)
    return {f"{name}_{v}": table.values, f"{name}_{v}_keys": words}


def _memory_to_json(counts: FlatCounts) -> dict[str, Any]:
    """What it takes to add or subtract more rows, as if the counts had never been saved."""
    vocabularies = [counts.vocabularies[node] for node in counts.graph.nodes]
    given = [
        [v, position, {"spelled": label.text} if type(label) is Spelling else to_json(label)]
        for v, own in enumerate(vocabularies)
        if own.given is not own.states
        for position, (label, state) in enumerate(zip(own.given, own.states, strict=True))
        if type(label) is not type(state) or label != state
    ]
    return {
        "listed": [np.asarray(own.listed).tolist() for own in vocabularies],
        "given": given,
        "options": sorted(([name, to_json(value)] for name, value in counts.options), key=repr),
    }


def _prior_to_json(model: Model) -> Any:
    prior = model.prior
    if not isinstance(prior, Mapping):
        return _rule_to_json(prior)
    entries = []
    for node, given in prior.items():
        labelled = isinstance(given, Table)
        values = aligned(given, model[node].states) if isinstance(given, Table) else given
        entries.append([structure_of(model.graph).positions[node], labelled, _rule_to_json(values)])
    return {"nodes": entries}


def _rule_to_json(given: Any) -> Any:
    if isinstance(given, BDeu):
        return {"bdeu": given.ess}
    return {"shrink": given.strength} if isinstance(given, Shrink) else np.asarray(given).tolist()


def read(file: IO[bytes]) -> Saved:
    try:
        with zipfile.ZipFile(file) as archive:
            header = json.loads(_array(archive, "header").tobytes())
            if header["format"] != "bncount" or header["version"] < 1:
                raise ValueError("its header is not ours")
            if header["version"] <= VERSION:
                return _read(header, {name: _array(archive, name) for name in header["arrays"]})
    except _DAMAGE as error:
        raise DataError(f"the file is damaged, or was not saved by bncount ({error})") from error
    raise DataError(
        f"the file has format version {header['version']}, newer than the version {VERSION} that"
        " this bncount reads",
        "upgrade bncount",
    )


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """`np.load` would allocate any shape that is declared, and might stop short of the checksum."""
    with archive.open(f"{name}.npy") as stream:
        npy = np.lib.format
        is_first = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_by_column, dtype = read_header(stream)
        cells = np.frombuffer(stream.read(), dtype)
    if len(cells) != math.prod(shape):
        raise ValueError(f"{name}.npy declares the shape {shape}, which it does not hold")
    return cells.reshape(shape, order="F" if is_by_column else "C")


def _read(header: Any, arrays: _Arrays) -> Saved:
    states = {
        node: tuple(declared_labels(node, map(from_json, labels)))
        for node, labels in zip(map(from_json, header["nodes"]), header["states"], strict=True)
    }
    return (_read_markov if "cliques" in header else _read_directed)(header, arrays, states)


def _read_markov(header: Any, arrays: _Arrays, states: States) -> MarkovNetwork:
    nodes = list(states)
    layout = Layout(tuple(map(tuple, header["cliques"])), tuple(map(len, states.values())))
    cells = _cells(arrays, "potentials", layout.offsets[-1])
    network = MarkovNetwork(
        wrapped(layout.table(cells, i), {nodes[v]: states[nodes[v]] for v in clique})
        for i, clique in enumerate(layout.families)
    )
    if flat(network).layout != layout:
        raise ValueError("its cliques do not match its nodes")
    if header["converged"] is not None:
        fit, inside = (bool(header["converged"]), operator.index(header["n_iter"])), flat(network)
        return network_of(Potentials(inside.structure, inside.states, inside.cells, fit))
    return network


def _read_directed(header: Any, arrays: _Arrays, states: States) -> Counts | Model:
    nodes = list(states)
    parents = ([nodes[i] for i in given] for given in header["parents"])
    graph = Graph.from_parents(dict(zip(nodes, parents, strict=True)))
    structure = structure_of(graph)
    layout = Layout(structure.families, tuple(map(len, states.values())))
    max_cells = operator.index(header.get("max_cells", MAX_CELLS))

    def sparse_of(name: str) -> dict[int, Sparse]:
        shapes = enumerate(layout.shapes)
        return {v: _sparse(arrays, f"{name}_{v}", s) for v, s in shapes if f"{name}_{v}" in arrays}

    def tables_of(name: str, sparse: dict[int, Sparse], more: int = 0) -> FlatTables:
        length = layout.without(sparse).offsets[-1]
        cells = _cells(arrays, name, length + more)[:length]
        if any(table.dtype != cells.dtype for table in sparse.values()):
            raise ValueError(f"the tables of {name} differ in type")
        return FlatTables(structure, states, cells, sparse, max_cells)

    counts, sparse_counts = None, sparse_of("counts")
    if "counts" in arrays:
        residue = None
        if "residue" in arrays:
            errors = tables_of("residue", sparse_of("residue"), more=1)
            residue = Residue(errors, arrays["residue"][-1].item())
        counts = _counts(header, graph, tables_of("counts", sparse_counts), residue)
        if "probabilities" not in arrays:
            return counts
    sparse = {}
    for v, table in sparse_counts.items():
        if f"pseudo_{v}" in arrays:
            pseudo = _cells(arrays, f"pseudo_{v}", table.shape[-1])
            log_tiny = float(header.get("log_tiny", {}).get(str(v), -math.inf))
            sparse[v] = replace(table, formula=Formula(posterior_mean, pseudo, log_tiny))
    tables = tables_of("probabilities", sparse)
    given: Any = (tables.table(v) if v in sparse else tables.stored(v) for v in range(len(nodes)))
    model = Model(graph, states, dict(zip(nodes, given, strict=True)))  # checks the rows
    if counts is None:
        flat(model).max_cells = max_cells
        return model
    return learned_model(counts, _prior_from_json(header["prior"], model), tables.held, sparse)


def _counts(header: Any, graph: Graph, tables: FlatTables, residue: Residue | None) -> Counts:
    inside = FlatCounts(
        graph,
        _vocabularies(header, tables),
        tables.held,
        header["n_rows"],
        options=frozenset((name, from_json(value)) for name, value in header.get("options", ())),
        residue=residue,
        expected=bool(header.get("expected")),
        sparse=tables.sparse,
        max_cells=tables.max_cells,
    )
    return Counts(inside)


def _vocabularies(header: Any, counts: FlatTables) -> dict[Name, Vocabulary]:
    states = counts.states
    given = [list(labels) for labels in states.values()]
    for v, position, label in header.get("given", ()):
        state = given[v][position]
        if isinstance(label, dict) and "spelled" in label:
            text = label["spelled"]
            given[v][position] = Spelling(text, number_in(text) if state == text else state)
        else:
            given[v][position] = from_json(label)
    vocabularies, declared = {}, set(header["declared"])
    for v, (node, labels) in enumerate(states.items()):
        if header["version"] > 1:
            listed = header["listed"][v]
        else:  # format 1 shows categories only by an unused one, or by their order
            is_used = occurring(counts.layout.table(counts.cells, v)).all()
            listed = header["n_rows"] * (v in declared or not is_used or is_chosen(labels))
        if np.shape(listed) not in ((), (len(labels),)) or not np.all(np.array(listed) >= 0):
            raise ValueError(f"the categories of {node!r} do not match its states")
        listed = np.array(listed) if np.ndim(listed) else listed
        own = labels if list(labels) == given[v] else tuple(given[v])
        vocabularies[node] = Vocabulary(labels, own, listed, v in declared)
    return vocabularies


def _sparse(arrays: _Arrays, name: str, shape: tuple[int, ...]) -> Sparse:
    words, packing = arrays[f"{name}_keys"], packing_of(shape)
    if words.dtype != np.uint64 or words.shape[1:] != (packing.width,) or len(shape) < 2:
        raise ValueError(f"the keys of {name} are {words.dtype} of shape {words.shape}")
    keys, values = keys_of(words), _cells(arrays, name, len(words))
    unmoved = [None] * len(shape)
    # Packing the codes again drops any bits that belong to no axis.
    repacked = packing.repacked(keys, packing, range(len(shape)), unmoved)
    is_in_range = packing.kept(keys, unmoved).all() and np.array_equal(repacked, keys)
    if not (is_in_range and (keys[1:] > keys[:-1]).all()):
        raise ValueError(f"the keys of {name} are out of range or out of order")
    if not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"{name} holds {values.min()} to {values.max()}")
    return Sparse(shape, keys, values)


def _cells(arrays: _Arrays, name: str, length: int) -> np.ndarray:
    cells = arrays[name]
    if cells.shape != (length,) or cells.dtype not in (np.int64, np.float64):
        raise ValueError(f"{name} is {cells.dtype} of shape {cells.shape}, for {length:,} cells")
    if not (cells >= 0).all():
        raise ValueError(f"{name} holds {cells.min()}")
    return cells


def _prior_from_json(value: Any, model: Model) -> Prior:
    if not isinstance(value, dict) or "nodes" not in value:
        return checked_prior(_rule_from_json(value), model.graph)
    entries = {}
    for position, labelled, values in value["nodes"]:
        node = model.graph.nodes[position]
        entries[node] = Table(values, model[node].states) if labelled else _rule_from_json(values)
    return checked_prior(entries, model.graph)


def _rule_from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return BDeu(value["bdeu"]) if "bdeu" in value else Shrink(value["shrink"])
