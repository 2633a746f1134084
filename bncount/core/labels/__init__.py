"""All the rules about labels.

| file | answers |
|---|---|
| `values` | What is a label, and what is a missing cell? |
| `spelling`, `escapes`, `interval_text` | Which value does a text stand for? |
| `intervals` | Which interval does a number lie in? |
| `bins` | Which intervals do some edges make? |
| `matching` | Which of some given states does a value mean? |
| `settling` | Which of a column's values are the same label? |
| `vocabulary` | Which states do several batches have together? |
| `doubts` | Which labels may not mean what they seem to? |
"""

from bncount.core.labels.matching import LabelIndex
from bncount.core.labels.values import (
    Distinct,
    FoundStates,
    Label,
    Name,
    OpenStates,
    States,
    StatesLike,
    are_distinct,
    are_plain,
    declared_labels,
    declared_states,
    is_missing,
    plain,
    sort_labels,
    text_of,
)

__all__ = [
    "Distinct",
    "FoundStates",
    "Label",
    "LabelIndex",
    "Name",
    "OpenStates",
    "States",
    "StatesLike",
    "are_distinct",
    "are_plain",
    "declared_labels",
    "declared_states",
    "is_missing",
    "plain",
    "sort_labels",
    "text_of",
]
