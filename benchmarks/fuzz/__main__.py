"""Port seeded random graphs, and list each seed whose port is wrong, refused or a crash."""

import argparse
import sys
from collections import Counter

from benchmarks.fuzz.trials import verdict

DIRECTIONS = ("to_keras", "to_torch")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.fuzz", description=__doc__)
    parser.add_argument("--direction", choices=DIRECTIONS, help="both unless given")
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--only", type=int, nargs="+", metavar="SEED")
    parser.add_argument("--fuse", action="store_true", help="port with fuse=True")
    options = parser.parse_args()
    seeds = options.only or range(options.start, options.start + options.cases)
    faults = 0
    for direction in [options.direction] if options.direction else DIRECTIONS:
        counts = Counter(dict.fromkeys(("right", "refused", "wrong", "crashed"), 0))
        for seed in seeds:
            found = verdict(direction, seed, options.fuse)
            counts[found.status] += 1
            if found.detail:
                print(f"{direction} {seed}: {found.status}: {found.detail}", flush=True)
        print(f"{direction}:", ", ".join(f"{count} {status}" for status, count in counts.items()))
        faults += len(seeds) - counts["right"]
    return faults > 0


if __name__ == "__main__":
    sys.exit(main())
