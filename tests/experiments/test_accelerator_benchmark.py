import functools
import time

import pytest

from experiments.benchmarks import accelerator


@pytest.mark.slow
def test_a_part_passes_only_if_it_agrees_and_ends_in_time(capsys):
    later = time.monotonic() + 300
    assert accelerator.passes(functools.partial(accelerator.agrees, "close", 0.0, 1.0), later)
    assert not accelerator.passes(functools.partial(accelerator.agrees, "lost", float("nan"), 1.0), later)
    assert not accelerator.passes(functools.partial(time.sleep, 3600), time.monotonic() + 1)
    assert "STOPPED" in capsys.readouterr().out
