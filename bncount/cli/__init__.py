"""The `bncount` command. Nothing here imports the library until the arguments are parsed."""

import io
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from bncount.cli.arguments import parse
from bncount.cli.messages import DOUBTS, MISTAKES, UsageError, tell, worded

_STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
_CLOSED_PIPE = 141  # what a shell reports for SIGPIPE


class _Stopped(BaseException):
    """A signal, raised so that unfinished files are removed."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    with _on_stop_signals(signal.SIG_DFL):  # an exception inside an import could come out as any
        options = parse(sys.argv[1:] if arguments is None else arguments)
        run = getattr(import_module(options.module), options.function)
        options.held = ExitStack()  # locks and temporary files, until the command ends
        options.pipes_copied = {}  # by the path of the copy, which no message should name
        _buffer_output()
        try:
            with _on_stop_signals(_stop), _warnings_told(options), options.held:
                run(options)
                sys.stdout.flush()
        except _Stopped as stop:
            signal.raise_signal(stop.args[0])  # dying of it tells a shell's loop to stop too
        except BrokenPipeError:
            _drop_unwritten_output()
            return _CLOSED_PIPE
        except MISTAKES + DOUBTS as error:
            tell(options, worded(error))
            _drop_unwritten_output()
            return 2 if isinstance(error, UsageError) else 1
    return 0


@contextmanager
def _warnings_told(options: Namespace) -> Iterator[None]:
    show_other = warnings.showwarning

    def show(message: Warning | str, *details: Any, **more: Any) -> None:
        if isinstance(message, DOUBTS):
            tell(options, f"warning: {worded(message)}")
        else:
            show_other(message, *details, **more)

    with warnings.catch_warnings():
        for kind in DOUBTS:
            warnings.simplefilter("error" if options.strict else "default", kind)
        warnings.showwarning = show
        yield


def _stop(number: int, frame: object) -> None:
    raise _Stopped(number)


@contextmanager
def _on_stop_signals(handler: Callable[[int, Any], None] | signal.Handlers) -> Iterator[None]:
    heeded = [n for n in _STOP_SIGNALS if signal.getsignal(n) != signal.SIG_IGN]  # as by nohup
    earlier = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, each in earlier.items():
            signal.signal(number, each)


def _buffer_output() -> None:
    """Under PYTHONUNBUFFERED, a write that a full disk cuts short would raise no error."""
    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        text = sys.stdout
        sys.stdout = open(  # noqa: SIM115
            text.fileno(), "w", encoding=text.encoding, errors=text.errors, closefd=False
        )


def _drop_unwritten_output() -> None:
    """Or Python would try again at exit, and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
