import os
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

from bncount.engine import schedule

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("seeded"), derandomize=False, max_examples=1500
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

# Users may turn these on, so the library must work under them.
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

# Where there is an accelerator, the tests' small tables go to it too.
schedule._LEAST_UPLOAD = 0


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::bncount.DataWarning")


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture
def compilations():
    """A list that grows by one for each XLA compilation."""
    events = []

    def listen(event, duration, **kwargs):
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(kwargs.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
