"""JAX's settings while the engine works. They hold for one thread, and end with the block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax


@contextmanager
def computing_on(device: Any, x64: bool = True) -> Iterator[None]:
    """Run at once even under a caller's `jit`, and let NaN and -inf stand for what they do here."""
    with (
        jax.core.eval_context(),
        jax.enable_x64(x64),
        jax.default_device(device),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
    ):
        yield
