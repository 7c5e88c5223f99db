"""A short run of `python -m benchmarks.fuzz`."""

import pytest

from benchmarks.fuzz.trials import Trial, Verdict, verdict


@pytest.mark.parametrize("direction", ["to_keras", "to_torch"])
@pytest.mark.parametrize("seed", range(40))
def test_random_graph_is_ported(direction, seed):
    found = verdict(direction, seed, fuse=seed % 3 == 0)
    assert found == Verdict("right") or "misplaces in 3-D without oneDNN" in found.detail


def test_a_changed_weight_is_noticed():
    trials = (Trial("to_keras", seed) for seed in range(40))
    trial = next(trial for trial in trials if trial.source.state_dict())
    port = trial.port()
    port.set_weights([weight + 0.01 for weight in port.get_weights()])
    assert list(trial.faults(port))
