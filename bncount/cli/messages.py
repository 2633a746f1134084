"""Words the library's errors for someone at a shell."""

import re
import sys
from argparse import Namespace

from bncount.core.errors import DataError, DataWarning, message
from bncount.core.uris import without_secrets

MISTAKES = (ValueError, OSError, OverflowError, MemoryError, ModuleNotFoundError)
DOUBTS = (DataWarning, RuntimeWarning)  # the second is EM's, when it has not converged

_KEYWORDS = (
    "alpha|bins|columns|delimiter|folds|forbidden|given|hidden|impossible|max_cells|max_given"
    "|max_iter|max_parents|missing|na_values|prior|required|resamples|start|states|target|threshold"
    "|tiers|tol|unknown|weights"
)
# A keyword stands after a space, while users' own text follows a quote.
_KEYWORD = re.compile(rf"(?<!\S)({_KEYWORDS})=(?:'(\w+)'|([\d,]*\d)|(?![^\s;,.)]))")
_NOT_NAMESAKES = {
    " prior=Shrink()": " --shrink auto",
    " with nodes=": " by naming each NODE",
    " in before=": " in BEFORE",
    " in after=": " in AFTER",
}


class UsageError(ValueError):
    """Arguments that do not go together, whatever the files hold."""


def tell(options: Namespace, line: str) -> None:
    for copy, pipe in options.pipes_copied.items():
        line = line.replace(copy, pipe)
    print(f"bncount {options.command}: {printable(line)}", file=sys.stderr)


def worded(error: BaseException) -> str:
    text = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, MemoryError):
        text = f"out of memory ({text})"
    elif isinstance(error, DataError | DataWarning):
        remedies = (text if at_shell is None else at_shell for text, at_shell in error.remedies)
        text = message(error.cause, list(filter(None, remedies)))
    for in_python, in_command in _NOT_NAMESAKES.items():
        text = text.replace(in_python, in_command)
    return _KEYWORD.sub(_as_flag, text)


def printable(text: str) -> str:
    """Spell out line breaks, and anything else that a terminal would obey. Hide secrets."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in without_secrets(text))


def _as_flag(found: re.Match[str]) -> str:
    return f"--{found[1].replace('_', '-')} {found[2] or found[3] or ''}".rstrip()
