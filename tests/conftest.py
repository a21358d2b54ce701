import os
from pathlib import Path

import hypothesis
import jax
import pytest

jax.config.update("jax_num_cpu_devices", 2)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")

DATA_VARIABLE = "MRLNS_NESTED_VAE_DATA"


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, laid out as docs/development.md says."""
    if not os.environ.get(DATA_VARIABLE):
        pytest.skip(f"{DATA_VARIABLE} does not name a folder of real data")
    return Path(os.environ[DATA_VARIABLE]).resolve()
