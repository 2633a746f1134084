"""All of bncount's work in JAX runs inside `computing_on`, which keeps the caller's state out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax

_jax_process: int | None = None  # where JAX had started, if this process forked or is a fork


def _before_fork() -> None:
    global _jax_process
    # JAX has no public way to ask. Python reports an error here, and forks all the same.
    if _jax_process is None and jax._src.xla_bridge.backends_are_initialized():
        _jax_process = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)


def jax_can_run() -> bool:
    """A fork has none of its parent's threads, and JAX would wait for them for ever."""
    return _jax_process is None or _jax_process == os.getpid()


@contextmanager
def computing_on(device: Any, x64: bool = True) -> Iterator[None]:
    """Run at once and on one device, even under a caller's `jit` or mesh.

    NaN and -inf are ordinary values here. The settings hold for one thread, and end with the block.
    """
    if not jax_can_run():
        raise RuntimeError(
            "this call needs JAX, which cannot run in a fork of a process that has used it; start"
            ' the workers by spawn, as in multiprocessing.get_context("spawn").Pool()'
        )
    with (
        jax.core.eval_context(),
        nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None),
        jax.enable_x64(x64),
        jax.default_device(device),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
    ):
        yield
