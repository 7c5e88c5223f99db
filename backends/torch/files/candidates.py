"""Find the sets of weights in a checkpoint, and choose the one that is meant."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from convtwin.backends.saved import MAX_NESTING, LoadError, Shape
from convtwin.backends.torch.files.unpickling import Foreign

_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_AVERAGED = re.compile(r"(?i)(?<![a-z])(ema|swa|avg|averaged?|shadow)|(?-i:EMA)")
_FLATTENED = re.compile(r"((?:.{0,200}?[._])??ema)[._](.+)")
_AVERAGER_SETTINGS = {"decay", "num_updates"}
_TRAINING_AID = re.compile(r"(?i)loss|criteri|metric|^n_averaged$")


@dataclass
class Candidate:
    """The weights at `place` in the checkpoint whose names start with `prefix`, without it."""

    place: str
    prefix: str = ""
    weights: dict[str, Any] = field(default_factory=dict)
    beside: dict[str, Any] = field(default_factory=dict)
    in_module: bool = False

    @property
    def key(self) -> str:
        return f"{self.place}.{self.prefix}".strip(".")


def unwrapped(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Without the names that DataParallel and torch.compile add, unless they tell weights apart."""
    plain = {
        ".".join(part for part in name.split(".") if part not in _WRAPPERS): value
        for name, value in weights.items()
    }
    return plain if len(plain) == len(weights) else dict(weights)


def is_module(item: Any) -> bool:
    return isinstance(item, torch.nn.Module) or (isinstance(item, Foreign) and item.is_module)


def places(checkpoint: Any) -> dict[str, Any]:
    """Every container and module in the checkpoint, by dotted path, outermost first."""
    found, seen = {}, set()
    pending: deque[tuple[tuple[str, ...], Any]] = deque([((), checkpoint)])
    while pending:
        path, item = pending.popleft()
        if id(item) in seen or not (isinstance(item, Mapping | list | tuple) or is_module(item)):
            continue
        if len(path) > MAX_NESTING:
            raise LoadError(f"it is nested deeper than the limit of {MAX_NESTING} levels.")
        seen.add(id(item))
        if isinstance(item, Foreign) and isinstance(item.state, dict) and not item.is_module:
            item.update(item.state)  # A pickled helper, such as an averager, may hold weights.
        found[".".join(path)] = item
        if not is_module(item):
            items = item.items() if isinstance(item, Mapping) else enumerate(item)
            pending += [((*path, str(k)), v) for k, v in items if isinstance(k, str | int)]
    return found


def several(keys: list[str]) -> LoadError:
    return LoadError("it holds several sets of weights. Choose one:", *_listed(keys))


def is_under(name: str, key: str | None) -> bool:
    return not key or f".{key.strip('.')}." in f".{name}."


def choose(
    checkpoint: Any, parameters: dict[str, Shape], state: dict[str, Shape], key: str | None
) -> Candidate:
    """The one candidate that has all the parameters or, failing any, the nearest."""
    found = [
        replace(candidate, in_module=is_module(item))
        for place, item in places(checkpoint).items()
        for candidate in _candidates(place, _table(place, item, parameters, state), parameters)
    ]
    complete = [c for c in found if parameters.keys() <= c.weights.keys()]
    # A set beside its own average is not short of anything, nor has it anything extra.
    for candidate in complete:
        for rival in complete:
            if rival.place == candidate.place and rival.prefix not in ("", candidate.prefix):
                candidate.beside = {}
                candidate.weights = _without(candidate.weights, rival.prefix)
    named = _named(found, key)
    whole = [c for c in named if any(c is other for other in complete)]
    fitting = [c for c in whole if _fits(c, parameters)] or whole
    # A module beside a state dict is a copy among the settings, unless it is called an average.
    if not all(c.in_module for c in fitting):
        fitting = [c for c in fitting if _AVERAGED.search(c.key) or not c.in_module]
    # An average that cannot be read as it is must not leave the raw weights as the only choice.
    averages = [c for c in named if fitting and not key and _is_average(c, parameters)]
    if len(keys := list(dict.fromkeys(c.key for c in fitting + averages))) > 1:
        raise several(keys)
    if not named and found:
        keys = [c.key for c in complete or found]
        raise LoadError(f"it has no weights under the key {key!r}. It has:", *_listed(keys))
    if not named:
        raise LoadError(
            "it holds no state dict. Save one with torch.save(model.state_dict(), ...)."
        )
    best = max(fitting or named, key=lambda c: (len(c.weights.keys() & parameters), len(c.weights)))
    raw = [c for c in complete if not _AVERAGED.search(c.key)]
    if whole and len(raw) == 1 and _AVERAGED.search(best.key):
        _complete_average(best, raw[0], state.keys() - parameters)
    return best


def _is_average(candidate: Candidate, parameters: dict[str, Shape]) -> bool:
    """By its name, and by its size: a running mean of the loss is none."""
    large = {shape for shape in parameters.values() if len(shape) > 1}
    shapes = {tuple(getattr(value, "shape", ())) for value in candidate.weights.values()}
    return bool(_AVERAGED.search(candidate.key) and large & shapes)


def _complete_average(average: Candidate, raw: Candidate, buffers: set[str]) -> None:
    """An averager of parameters alone is used with the buffers of the model that it follows."""
    if buffers.isdisjoint(average.weights):
        average.weights |= {name: raw.weights[name] for name in buffers & raw.weights.keys()}
    for name in _AVERAGER_SETTINGS - raw.weights.keys():
        average.weights.pop(name, None)


def _named(found: list[Candidate], key: str | None) -> list[Candidate]:
    """A key that spells out a prefix asks for that part alone."""
    if key is None:
        return found
    key = ".".join(part for part in key.split(".") if part and part not in _WRAPPERS) or key
    word = re.compile(rf"(?i)(?<![a-z\d]){re.escape(key)}(?![a-z\d])")
    named = (
        [c for c in found if c.key == key]
        or [c for c in found if is_under(c.key, key)]
        or [c for c in found if word.search(c.key)]
    )
    for candidate in named:
        if f".{candidate.key}".endswith(f".{key}"):
            candidate.beside = {}
    return named


def _listed(keys: list[str]) -> list[str]:
    return [f"- key={key!r}" for key in keys[:20]]


def _fits(candidate: Candidate, parameters: dict[str, Shape]) -> bool:
    return all(getattr(candidate.weights[n], "shape", None) == s for n, s in parameters.items())


def _without(weights: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {name: value for name, value in weights.items() if not name.startswith(prefix)}


def _table(
    place: str, item: Any, parameters: dict[str, Shape], state: dict[str, Shape]
) -> dict[str, Any]:
    """The weights that the item holds, by name."""
    if is_module(item):
        item = item.state_dict()
    elif isinstance(item, list | tuple) and _AVERAGED.search(place):  # as torch_ema keeps them
        orders = (names for names in (parameters, state) if len(names) == len(item))
        item = dict(zip(next(orders, map(str, range(len(item)))), item, strict=True))
    if not isinstance(item, Mapping):
        return {}
    table = unwrapped({k: v for k, v in item.items() if isinstance(k, str) and _is_weight(k, v)})
    return _with_dots(table, state) if any(map(_FLATTENED.fullmatch, table)) else table


def _with_dots(table: dict[str, Any], state: dict[str, Shape]) -> dict[str, Any]:
    """An average kept in buffers, whose names cannot hold a dot, drops it or spells it as `_`."""
    dotted = {name.replace(".", dot): name for dot in ("", "_") for name in state}

    def restored(name: str) -> str:
        match = _FLATTENED.fullmatch(name)
        is_flat = match and match[2] in dotted and name not in state
        return f"{match[1]}.{dotted[match[2]]}" if match and is_flat else name

    return {restored(name): value for name, value in table.items()}


def _candidates(
    place: str, table: dict[str, Any], parameters: dict[str, Shape]
) -> Iterator[Candidate]:
    matches = Counter(
        name[:start]
        for name in table
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name[:1000])))
        if name[start:] in parameters
    )
    best = max(matches.values(), default=0)
    prefixes = [prefix for prefix, count in matches.items() if count == best][:MAX_NESTING]
    for prefix in prefixes or [""] * bool(table):
        inside = {n.removeprefix(prefix): v for n, v in table.items() if n.startswith(prefix)}
        beside = {n: v for n, v in _without(table, prefix).items() if not _TRAINING_AID.search(n)}
        yield Candidate(place, prefix, inside, beside)


def _is_weight(name: str, value: Any) -> bool:
    return isinstance(value, torch.Tensor) or name.endswith("_extra_state")
