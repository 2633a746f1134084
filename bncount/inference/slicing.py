"""Inference on a model with sparse tables, of which it takes only slices.

For one question, the model becomes a small dense network. A sparse table's node is a root there,
with a table of ones. If the table is needed, its slice over the unobserved variables goes to an
extra, observed child of those. A variable keeps only the states that it can have.

For a block of rows, each step looks up the slices that its own rows need.

Either way, a root that bears on nothing else is first summed out of the sparse table itself, if the
slice would be large.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import starmap
from operator import or_
from typing import Any, Literal, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from bncount.core.errors import DataError, preview
from bncount.core.flat_tables import FlatTables
from bncount.core.keys import packing_of
from bncount.core.layout import Family, Layout, flatten
from bncount.core.limits import fits
from bncount.core.sparse import Sparse
from bncount.inference.blocks import (
    MAX_PRODUCT_CELLS,
    check_plan,
    check_size,
    posteriors,
    spelled_cells,
    sum_product,
    widest,
)
from bncount.inference.contraction import Network
from bncount.inference.evidence import Evidence, RowSet, Tables, one_row, row_set, to_bits, to_masks
from bncount.inference.given import Given, with_children
from bncount.inference.plan import plan_contraction, radices
from bncount.inference.pruning import children_of, every_table, linked_tables, needed_tables

Question: TypeAlias = Literal["query", "probability", "marginals", "most_probable", "sample"]

_UNCHECKED_CELLS = 2**22  # slices so small are made without a look at their products
_SMALL_SLICE = 2**10
_KEPT_AVERAGES = 4
_LEAST_LOG = -690.0  # of a number that float64 holds with all its digits
_LOOKUP_COST = 8  # of a cell of a slice, where writing one of a dense table costs 1

# By a sparse table's node and the roots that were summed out of it.
_averages: WeakKeyDictionary[FlatTables, dict[Any, Sparse | None]] = WeakKeyDictionary()


class _Cut(NamedTuple):
    """A sparse table, the variables of its axes, and those that its slice runs over."""

    table: Sparse
    family: Family
    free: Family


def sliced(
    model: FlatTables,
    observed: Mapping[int, int],
    likelihoods: Mapping[int, np.ndarray],
    question: Question,
    targets: Collection[int] = (),
) -> Given:
    """The network for one question, without its likelihoods. For a query it is up to scale."""
    layout, evidence = model.layout, one_row(observed, len(model.nodes))
    asked = [v for v in (*targets, *likelihoods) if v not in observed]
    needed, every = needed_tables(layout, evidence, asked), every_table(layout, evidence)
    # A root is spared from being summed out early if the answer needs its posterior.
    spared = {"marginals": needed, "most_probable": every, "sample": every}.get(question, asked)
    if question in ("marginals", "most_probable"):
        needed = every
    elif question == "query":
        linked = linked_tables(layout, evidence, asked, needed)
        if _surely_allow(model, observed, [v for v in needed if v not in linked]):
            needed = linked
    kept = _possible_states(model, needed, observed, likelihoods)
    network = _narrowed(model, kept, observed)
    [(_, cuts)] = _alike(model, evidence, needed, needed, spared, network.layout.sizes)
    _check(model, network.layout, cuts, evidence, needed, question in ("marginals", "sample"))
    codes = {**{v: own[0] for v, own in kept.items()}, **observed}
    factors = [(cut.free, own) for cut in cuts for own in _factors(cut, codes, kept)]
    return network.times(tuple(free for free, _ in factors), *(own for _, own in factors))


def by_slices(
    model: FlatTables,
    evidence: Evidence,
    tables: Tables,
    answer: Callable[[Network, Evidence, Tables], Sequence[np.ndarray]],
    spared: Collection[int] = (),
) -> Sequence[np.ndarray]:
    """Answer a block of rows. Those that need the same large slices share a network.

    `tables` is for the model, and `answer` gets its like for each network. The answer's arrays have
    rows on their last axis. It must sum over every missing variable that is not `spared`.
    """
    layout = model.layout
    if not model.sparse:
        return answer(Network(layout, model.dense_factors), evidence, tables)
    needed = tables(evidence)
    widths = {v: _widths(layout, evidence, v, needed[v]) for v in model.sparse if v in needed}
    wide = {v: mask for v, own in widths.items() if (mask := row_set(own > _SMALL_SLICE))}
    groups = list(_alike(model, evidence, needed, wide, spared, layout.sizes)) if wide else []
    costs = [len(rows) * sum(_cells(layout.sizes, c.free) for c in cuts) for rows, cuts in groups]
    lookups = sum(costs) + sum(int(own[own <= _SMALL_SLICE].sum()) for own in widths.values())
    is_dearer = _LOOKUP_COST * lookups > layout.offsets[-1]
    if is_dearer and all(fits(table.shape, model.max_cells) for table in model.sparse.values()):
        return answer(Network(layout, model.cells), evidence, tables)
    if not wide:
        return answer(Network(layout, model.dense_factors, model.sparse), evidence, tables)

    for rows, cuts in groups:
        if cuts:
            row = evidence[rows[:1]]
            _check(model, model.held_layout, cuts, row, tables(row))

    def of_group(rows: np.ndarray, cuts: list[_Cut]) -> Sequence[np.ndarray]:
        families, sparse, summed = list(layout.families), dict(model.sparse), set[int]()
        for table, family, _ in cuts:
            summed |= set(families[family[-1]]) - set(family)
            families[family[-1]], sparse[family[-1]] = family, table
        network = Network(Layout(tuple(families), layout.sizes), model.dense_factors, sparse)

        def used(part: Evidence) -> dict[int, RowSet]:
            return {v: own for v, own in tables(part).items() if v not in summed}

        if not cuts:
            return answer(network, evidence[rows], used)
        firsts, copies = evidence[rows].distinct()  # a large slice costs more than finding these
        return [own.take(copies, axis=-1) for own in answer(network, evidence[rows[firsts]], used)]

    answers = zip(*starmap(of_group, groups), strict=True)
    places = np.concatenate([rows for rows, _ in groups]).argsort()
    return [np.concatenate(own, axis=-1).take(places, axis=-1) for own in answers]


def sliced_posteriors(
    model: FlatTables, evidence: Evidence, targets: Sequence[int], in_logs: bool = False
) -> Sequence[np.ndarray]:
    """`posteriors`, for tables of either kind."""
    tables = partial(linked_tables, model.layout, targets=targets)
    answer = partial(posteriors, targets=targets, in_logs=in_logs)
    return by_slices(model, evidence, tables, answer, targets)


def log_sums(model: FlatTables, tables: Tables, evidence: Evidence) -> np.ndarray:
    """The log of the product of `tables` in each row, with its missing cells summed out."""
    return by_slices(model, evidence, tables, lambda *network: [sum_product(*network).logs()])[0]


def _widths(layout: Layout, evidence: Evidence, v: int, rows: RowSet) -> np.ndarray:
    """The cells of each row's slice of a table, if it is among `rows`; otherwise 1."""
    lacking = [u for u in layout.families[v] if u in evidence.missing] or [v]
    gaps = [rows & evidence.missing.get(u, 0) for u in lacking]
    is_free = to_masks(to_bits(gaps, evidence.length), slice(0, evidence.length))
    with np.errstate(over="ignore"):
        return radices(is_free, lacking, layout.sizes).prod(axis=0, dtype=float)


def _alike(
    model: FlatTables,
    evidence: Evidence,
    needed: Mapping[int, RowSet],
    to_cut: Mapping[int, RowSet],
    spared: Collection[int],
    sizes: Sequence[int],
) -> Iterator[tuple[np.ndarray, list[_Cut]]]:
    """Group the rows that need the same slices, of the tables that are `to_cut` in them."""
    families, children = model.layout.families, children_of(model.layout)
    sets: dict[RowSet, int] = {0: 0}  # each distinct set of rows, and its number

    def numbered(rows: RowSet) -> int:
        return sets.setdefault(rows, len(sets))

    # The rows that need each table, that lack each of its variables, and that may sum one early.
    wanted = {v: numbered(to_cut[v]) for v in model.sparse if v in to_cut}
    lacking: dict[int, dict[int, int]] = {v: {} for v in wanted}
    early: dict[int, dict[int, int]] = {v: {} for v in wanted}
    for v in wanted:
        for u in families[v]:
            if sizes[u] > 1 and (rows := to_cut[v] & evidence.missing.get(u, 0)):
                lacking[v][u] = numbered(rows)
                if families[u] == (u,) and u not in spared:
                    others = (needed.get(child, 0) for child in children[u] if child != v)
                    early[v][u] = numbered(rows & ~reduce(or_, others, 0))
    masks = to_masks(to_bits(list(sets), evidence.length), slice(0, evidence.length))
    patterns = packing_of((2,) * len(sets)).keys(masks, evidence.length)
    order = patterns.argsort(kind="stable")
    for group in np.split(order, np.flatnonzero(patterns[order[1:]] != patterns[order[:-1]]) + 1):
        is_in, cuts = masks[:, group[0]].tolist(), []
        for v in (v for v, number in wanted.items() if is_in[number]):
            free = tuple(u for u, number in lacking[v].items() if is_in[number])
            roots = tuple(u for u, number in early[v].items() if is_in[number])
            cut, cells = _Cut(model.sparse[v], families[v], free), _cells(sizes, free)
            if roots and cells > _SMALL_SLICE and cells * len(group) > len(cut.table.keys):
                cut = _without(model, cut, roots)
            cuts.append(cut)
        yield group, cuts


def _without(model: FlatTables, cut: _Cut, roots: Family) -> _Cut:
    """Sum some roots out, where that is exact. It takes a pass over the table, so it is kept."""
    known, key = _averages.setdefault(model, {}), (cut.family[-1], roots)
    if (table := known.get(key, cut.table)) is cut.table:
        if len(known) >= _KEPT_AVERAGES:
            known.clear()
        chances = {cut.family.index(u): model.held_layout.table(model.held, u) for u in roots}
        table = known[key] = cut.table.averaged(chances)
    if table is None:
        return cut
    return _Cut(table, *(tuple(u for u in own if u not in roots) for own in cut[1:]))


def _cells(sizes: Sequence[int], variables: Family) -> int:
    return math.prod(sizes[u] for u in variables)


def _slice(cut: _Cut, codes: Mapping[int, int], kept: Mapping[int, np.ndarray]) -> np.ndarray:
    """A variable of one state needs no code."""
    fixed = {axis: codes.get(u, 0) for axis, u in enumerate(cut.family) if u not in cut.free}
    some = {cut.family.index(u): kept[u] for u in cut.free if u in kept}
    return cut.table.slices(fixed, 1, some)


def _factors(
    cut: _Cut, codes: Mapping[int, int], kept: Mapping[int, np.ndarray]
) -> list[np.ndarray]:
    """The slice or, if it has cells too small for a float, equal factors whose product it is."""
    if not cut.table.logs:
        return [_slice(cut, codes, kept)]
    logs = _slice(cut._replace(table=cut.table.logs), codes, kept)
    count = int(logs.min() / _LEAST_LOG) + 1
    return [np.exp(logs / count)] * count


def _check(
    model: FlatTables,
    dense: Layout,
    cuts: Sequence[_Cut],
    row: Evidence,
    needed: Mapping[int, RowSet],
    keeps_products: bool = False,
) -> None:
    """Refuse a row before its slices are made, if they or their products are too large."""
    if (cells := sum(_cells(dense.sizes, cut.free) for cut in cuts)) <= _UNCHECKED_CELLS:
        return
    largest = max(cuts, key=lambda cut: _cells(dense.sizes, cut.free))
    remedy = f"observe more of {preview([model.nodes[u] for u in largest.free])}"
    if cells > MAX_PRODUCT_CELLS:
        own = _cells(dense.sizes, largest.free)
        others = f" and {cells - own:,} of others" if own <= MAX_PRODUCT_CELLS else ""
        raise DataError(
            f"the exact answer needs {spelled_cells(own)} of the sparse table of"
            f" {model.nodes[largest.family[-1]]!r}{others}, and the limit is 2^28",
            remedy,
        )
    layout = with_children(dense, tuple(cut.free for cut in cuts))
    needed = {**needed, **dict.fromkeys(range(len(dense.sizes), len(layout.sizes)), row.everyone)}
    plan = plan_contraction(layout, row, linked_tables(layout, row, largest.free, needed), ())
    if keeps_products:
        check_plan(plan, remedy)
    else:
        check_size(widest(plan), remedy)


def _possible_states(
    model: FlatTables,
    needed: Collection[int],
    observed: Collection[int],
    likelihoods: Mapping[int, np.ndarray],
) -> dict[int, np.ndarray]:
    """For the variables of the slices, the codes that neither evidence nor a root's table bars."""
    families, kept = model.layout.families, {}
    for u in {u for v in model.sparse if v in needed for u in families[v] if u not in observed}:
        allowed = likelihoods.get(u, np.ones(1)) > 0
        if families[u] == (u,):
            allowed = allowed & (model.held_layout.table(model.held, u) > 0)
        if not allowed.all():  # with none left, any one state shows the evidence to be impossible
            kept[u] = np.flatnonzero(allowed) if allowed.any() else np.zeros(1, np.intp)
    return kept


def _narrowed(
    model: FlatTables, kept: Mapping[int, np.ndarray], observed: Mapping[int, int]
) -> Given:
    """The dense tables, over only the states that are `kept`."""
    layout, cells = model.held_layout, model.dense_factors
    if not kept:
        return Given(layout, cells, observed)
    tables = [layout.table(cells, v) for v in range(len(layout.sizes))]
    for v, family in enumerate(layout.families):
        for u in kept.keys() & family:
            tables[v] = tables[v].take(kept[u], family.index(u))
    sizes = tuple(table.shape[-1] for table in tables)
    return Given(Layout(layout.families, sizes), flatten(tables), observed, kept)


def _surely_allow(model: FlatTables, observed: Mapping[int, int], tables: Sequence[int]) -> bool:
    """Whether the sparse ones of these tables, which cancel in a posterior, can be left out.

    Those with a 0 could rule the evidence out. One setting that is possible shows that they do not.
    """
    families, setting = model.layout.families, dict(observed)
    sparse = {v: model.sparse[v] for v in tables if v in model.sparse}
    if all(table.formula and table.formula.pseudo.all() for table in sparse.values()):
        return True
    free = ([u for u in families[v] if u not in observed] for v in sparse)
    if sum(_cells(model.layout.sizes, tuple(own)) for own in free) <= _SMALL_SLICE:
        return False  # the slices are cheaper than a search
    for v, table in sparse.items():
        if rest := [u for u in families[v] if u not in setting]:
            part = table.selected(
                {i: setting[u] for i, u in enumerate(families[v]) if u in setting}
            )
            best = part.keys[[part.at(part.keys).argmax()]] if len(part.keys) else None
            for axis, u in enumerate(rest):
                setting[u] = 0 if best is None else part.packing.codes(best, axis).item()
        if not _slice(_Cut(table, families[v], ()), setting, {}).item():
            return False
    row, rows = one_row(setting, len(families)), dict.fromkeys(tables, 1)
    network = Network(model.held_layout, model.dense_factors)
    return bool(sum_product(network, row, lambda _: rows).logs() > -np.inf)
