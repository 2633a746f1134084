"""Notices a fork of a process that has used JAX. The package imports this at once."""

import os
import sys

_jax_process: int | None = None  # where JAX had started, if this process forked or is a fork


def _before_fork() -> None:
    global _jax_process
    # JAX has no public way to ask. Python reports an error here, and forks all the same.
    jax = sys.modules.get("jax")
    if _jax_process is None and jax and jax._src.xla_bridge.backends_are_initialized():
        _jax_process = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)


def jax_can_run() -> bool:
    """A fork has none of its parent's threads, and JAX would wait for them for ever."""
    return _jax_process is None or _jax_process == os.getpid()
