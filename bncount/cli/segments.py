"""`bncount count --by`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from bncount.cli import counting, inputs, outputs, printing
from bncount.cli.labels import nodes_of
from bncount.cli.messages import UsageError
from bncount.core.display import Grid, shown
from bncount.core.errors import DataError, preview
from bncount.core.labels import Label, LabelIndex, text_of
from bncount.data.sources.locations import Location, locate
from bncount.formats import save
from bncount.formats.row_files import json_label
from bncount.models.segments import count_by

_LONGEST_NAME = 255  # bytes, on most file systems


def count_apart(options: Namespace) -> None:
    read = list(inputs.files_read(options))
    if (folder := None if options.output in (None, "-") else locate(options.output)) is not None:
        if not options.output or options.output.lower().endswith(".npz"):
            raise UsageError("--by writes a file for each label, so -o names a folder")
        is_new = isinstance(folder, Path) and not folder.exists()
        outputs.check_folder(folder, folder.parent if is_new else folder)
    source = inputs.graph_source(options.graph)
    nodes = nodes_of(source)
    if (position := LabelIndex(nodes).find(options.by)) >= 0:
        options.by = nodes[position]
    groups = count_by(**counting.of_graph(source, options), by=options.by, missing=options.missing)
    entries: list[dict[str, Any]] = [
        {"label": None if label is None else json_label(label), "rows": counts.n_rows}
        for label, counts in groups.items()
    ]
    if folder is not None:
        paths = [folder / name for name in _file_names(str(options.by), groups)]
        if not options.force and (both := {*map(_identity, paths)} & {*map(_identity, read)}):
            raise ValueError(
                f"{min(both)} is also an input; choose another folder, or pass --force"
            )
        if isinstance(folder, Path):
            folder.mkdir(exist_ok=True)
        for entry, counts, path in zip(entries, groups.values(), paths, strict=True):
            save(counts, path)
            entry["output"] = str(path)
    if options.json:
        for entry, own in zip(entries, groups.values(), strict=True):
            entry["tables"] = [printing.table_json(own[n], own) for n in nodes if folder is None]
        printing.print_json({"by": json_label(options.by), "groups": entries})
        return
    lines = [[shown(label), f"{counts.n_rows:.12g}"] for label, counts in groups.items()]
    printing.print_text(Grid([shown(options.by), "rows"], lines, 1).text())
    if options.output is None:
        outputs.tell_unsaved(options, "add -o FOLDER")


def _file_names(column: str, labels: Iterable[Label]) -> list[str]:
    """As hive names its folders. A slash or any other mark in a label is spelled by its code."""
    texts = ["__HIVE_DEFAULT_PARTITION__" if x is None else text_of(x) for x in labels]
    names = [f"{quote(column, '')}={quote(text, '')}.npz" for text in texts]
    remedy = "merge or rename such labels"
    if too_long := [text for text, n in zip(texts, names, strict=True) if len(n) > _LONGEST_NAME]:
        raise DataError(f"the label {shown(too_long[0])} is too long for a file's name", remedy)
    # Many file systems take names in any letter case as one.
    times = Counter(map(str.casefold, names))
    if twins := [text for text, n in zip(texts, names, strict=True) if times[n.casefold()] > 1]:
        raise DataError(f"the labels {preview(twins)} could get the same file", remedy)
    return names


def _identity(path: Location) -> str:
    return str(path.resolve() if isinstance(path, Path) else path)
