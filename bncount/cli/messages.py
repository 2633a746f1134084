"""Words the library's errors for someone at a shell."""

import re
import sys

MISTAKES = (ValueError, OSError, OverflowError, MemoryError, ModuleNotFoundError)

_KEYWORDS = (
    "columns|delimiter|forbidden|given|hidden|impossible|max_cells|max_iter|max_parents|missing"
    "|na_values|prior|required|start|states|tol|unknown|weights"
)
# A keyword stands after a space, while users' own text follows a quote.
_KEYWORD = re.compile(rf"(?<!\S)({_KEYWORDS})=(?:'(\w+)'|([\d,]*\d)|(?![^\s;,.)]))")
_PHRASES = {
    "scan_csv(path, encoding='cp1252')": "--encoding cp1252",
    "scan_csv(path, names=[...])": "--names",
    "scan_csv's na_values=": "na_values=",
    "use scan_csv": "use --delimiter or --names",
    " (with pandas.cut, say)": "",
    "load this one into a frame first": "convert this one first",
    "pass polars.scan_delta(path) instead": "export it to Parquet first",
    "pass them as a list or a glob": "give them one by one",
    "use fit_em": "use fit --em",
    "needs its labels in states=": "needs --hidden NODE=N",
    "pass weights=None": "pass --unweighted",
    "this call needs": "this needs",
}
_SCORE_PHRASES = {
    "; or use fit --em to learn from every observed cell": "",
    "'available' to count each family on the rows where it is complete": "'sum' to sum it out",
    "declare it in states= or leave": "leave",
}


def tell(command: str, line: str) -> None:
    print(f"bncount {command}: {line}", file=sys.stderr)


def one_line(error: BaseException, command: str) -> str:
    text = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, MemoryError):
        text = f"out of memory ({text})"
    for ours, theirs in (_PHRASES | (_SCORE_PHRASES if command == "score" else {})).items():
        text = text.replace(ours, theirs)
    return printable(_KEYWORD.sub(_as_flag, text))


def printable(text: str) -> str:
    """Spell out line breaks, and anything else that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _as_flag(found: re.Match[str]) -> str:
    return f"--{found[1].replace('_', '-')} {found[2] or found[3] or ''}".rstrip()
