"""Sweep a zoo, and write its support table under docs/zoo. Finished models are not run again."""

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

# Seconds are those of one core. The frameworks read these on import.
for variable in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from benchmarks.zoo import table  # noqa: E402
from benchmarks.zoo.judging import Result  # noqa: E402
from benchmarks.zoo.processes import isolated  # noqa: E402
from benchmarks.zoo.zoos import ZOOS  # noqa: E402

HERE = Path(__file__).parent


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.zoo", description=__doc__)
    parser.add_argument("zoo", choices=ZOOS)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run these, finished or not")
    parser.add_argument("--seed", type=int, default=0, help="of the timm sample")
    parser.add_argument("--retry", action="store_true", help="run again what did not convert")
    parser.add_argument("--fresh", action="store_true", help="discard the zoo's results first")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one model")
    parser.add_argument("--results", type=Path, default=HERE / "results", metavar="FOLDER")
    parser.add_argument("--docs", type=Path, default=HERE.parents[1] / "docs/zoo", metavar="FOLDER")
    return parser.parse_args()


def save(path: Path, content: object) -> None:
    """An interrupted sweep leaves no half of a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(content if isinstance(content, str) else json.dumps(content))
    draft.replace(path)


def main() -> int:
    options = parse()
    zoo = ZOOS[options.zoo]
    label = f"{options.zoo}-{options.seed}" if zoo.sampled else options.zoo
    listing = options.results / f"{label}.json"
    if not listing.exists():
        save(listing, zoo.names(options.seed))
    names = json.loads(listing.read_text())
    folder = options.results / label
    if options.fresh:
        for path in folder.glob("*.json"):
            path.unlink()
    results = {path.stem: Result(**json.loads(path.read_text())) for path in folder.glob("*.json")}

    def is_due(name: str) -> bool:
        return name not in results or (options.retry and results[name].status != "converted")

    for name in options.only or filter(is_due, names):
        result = results[name] = isolated(zoo.attempt, name, options.timeout)
        save(folder / f"{name}.json", asdict(result))
        figures = f"{result.error:.0e}, {result.seconds:.1f} s, {result.transposes} transposes"
        print(f"{name}: {result.status} ({figures}) {result.detail}", flush=True)

    done = {name: results[name] for name in names if name in results}
    if len(done) == len(names):
        seed = f" --seed {options.seed}" if zoo.sampled else ""
        command = f"python -m benchmarks.zoo {options.zoo}{seed}"
        save(options.docs / f"{label}.md", table.page(zoo.title, command, done))
    print(table.summary(done), f"{len(names) - len(done)} still to run.")
    failed = {"wrong", "blind", "crashed"}
    return any(results[name].status in failed for name in options.only or names)


if __name__ == "__main__":
    sys.exit(main())
