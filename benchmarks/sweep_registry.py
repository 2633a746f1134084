"""The list of calls that the sweep times. To add one, write a function under `@case`.

A case takes a `Form` and returns our call, or a `Race` if there is a peer, or None if the job
does not suit it. Peers are imported late, so that a first call finds nothing loaded for it.
"""

from typing import NamedTuple

CASES = {}
# What each case's time depends on: any "source" of rows, "rows" in one form, or only the "model".
KINDS = {}


class Race(NamedTuple):
    ours: object
    peer: str
    prepare: object  # returns the peer's call
    check: object  # takes our result and the peer's


def case(name, kind):
    def register(function):
        CASES[name], KINDS[name] = function, kind
        return function

    return register


def plain(name, kind, call):
    """A case without a peer. `call` takes the form, with its model already fitted."""
    case(name, kind)(lambda form: form.fitted and (lambda: call(form)))
