"""python -m benchmarks.faults [--runs 200] [--seed 0] [--only NAME...]"""

import argparse
from collections import Counter

from benchmarks.faults.trials import MODELS, Trials


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="with faults, and as many without")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=MODELS)
    options = parser.parse_args()
    total: Counter[str] = Counter()
    for name in options.only:
        trials = Trials(name, options.seed)
        for _ in range(options.runs // len(options.only)):
            trials.with_faults()
            trials.without_faults()
        print(name, dict(trials.counts), *trials.failures, sep="\n  ", flush=True)
        total.update(trials.counts)
    print("In all", dict(total))
    return int(bool(total["missed"] or total["false alarms"]))


raise SystemExit(main())
