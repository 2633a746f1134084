"""Labels read from a text file, whose type is known only once the whole column is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from bncount.core.labels import Label, unmix

NA_VALUES = frozenset({"", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?"})

# Numbers as programs print them. 01, +1, 1_000 and 1e5 stay text, since they may be codes.
_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,300}|-0(?=\.))(\.[0-9]+)?([eE][+-][0-9]{1,3})?")


@dataclass(frozen=True, slots=True)
class Spelling:
    text: str

    @classmethod
    def of(cls, text: str) -> "Spelling | str":
        """Only a number has to wait for the rest of its column."""
        return cls(text) if _NUMBER.fullmatch(text) else text

    @property
    def number(self) -> int | float | None:
        if not _NUMBER.fullmatch(self.text):
            return None
        if self.text.isdigit():
            return int(self.text)
        exact = Decimal(self.text)
        return int(exact) if exact == int(exact) else float(exact)


def settle(labels: Sequence[Label]) -> Sequence[Label]:
    """Give each label of a column its final type. Two may become equal, as 1 and 1.0 do."""
    types = set(map(type, labels))
    if Spelling not in types:
        return unmix(labels)
    if str not in types:
        numbers = [label.number if isinstance(label, Spelling) else label for label in labels]
        if None not in numbers:
            return numbers
    return unmix([label.text if isinstance(label, Spelling) else label for label in labels])
