"""A short run of `python -m benchmarks.faults`."""

import pytest

from benchmarks.faults.trials import Trials


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "MobileNetV2"])
def test_planted_faults_are_named(name):
    trials = Trials(name, seed=1)
    trials.without_faults()
    for _ in range(5):
        trials.with_faults()
    assert trials.failures == []
    assert trials.counts["right cause"] >= 5
