"""python -m benchmarks.speed [PART...]: prints the tables of docs/benchmarks.md."""

import sys

from benchmarks.speed import against_peers, features, inference, memory, training

PARTS = {
    part.__name__: part
    for part in (
        against_peers.to_keras,
        against_peers.to_torch,
        inference.inference,
        memory.memory,
        features.layouts,
        features.features,
        features.depth,
        memory.repetition,
        training.training,
    )
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"There is no part {unknown.pop()!r}. The parts are {', '.join(PARTS)}.")
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
