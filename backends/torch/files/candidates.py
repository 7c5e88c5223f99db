"""Find the sets of weights in a checkpoint, and choose the one that is meant."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from convtwin.backends.saved import MAX_NESTING, LoadError, Shape, UntrustedError, untrusted
from convtwin.backends.torch.files.unpickling import Foreign

_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_AVERAGED = re.compile(r"(?i)(?<![a-z])(ema|swa|avg|averaged?|shadow)|(?-i:EMA)")
_TRAINING_AID = re.compile(r"(?i)loss|criteri|metric|^n_averaged$")


@dataclass
class Candidate:
    """The weights at `place` in the checkpoint whose names start with `prefix`, without it."""

    place: str
    prefix: str = ""
    weights: dict[str, Any] = field(default_factory=dict)
    beside: dict[str, Any] = field(default_factory=dict)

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


def pickled_module() -> UntrustedError:
    return untrusted(
        "it holds a pickled module, not only weights",
        "Where it was made, run torch.save(model.state_dict(), 'weights.pt')",
    )


def several(keys: list[str]) -> LoadError:
    return LoadError("it holds several sets of weights. Choose one:", *_listed(keys))


def is_under(name: str, key: str | None) -> bool:
    return not key or f".{key.strip('.')}." in f".{name}."


def choose(checkpoint: Any, parameters: dict[str, Shape], key: str | None) -> Candidate:
    """The one candidate that has all the parameters or, failing any, the nearest."""
    everything = places(checkpoint)
    found = [c for place, item in everything.items() for c in _candidates(place, item, parameters)]
    sealed = [p for p, item in everything.items() if isinstance(item, Foreign) and item.is_module]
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
    sealed_rivals = [p for p in sealed if is_under(p, key) and (not fitting or _AVERAGED.search(p))]
    if sealed_rivals and not fitting:
        raise pickled_module()
    if len(keys := [c.key for c in fitting] + sealed_rivals) > 1:
        raise several(keys)
    if not named and found:
        keys = [c.key for c in complete or found]
        raise LoadError(f"it has no weights under the key {key!r}. It has:", *_listed(keys))
    if not named:
        raise LoadError(
            "it holds no state dict. Save one with torch.save(model.state_dict(), ...)."
        )
    return max(fitting or named, key=lambda c: (len(c.weights.keys() & parameters), len(c.weights)))


def _named(found: list[Candidate], key: str | None) -> list[Candidate]:
    """A key that spells out a prefix asks for that part alone."""
    if key is None:
        return found
    key = ".".join(part for part in key.split(".") if part and part not in _WRAPPERS) or key
    named = [c for c in found if c.key == key] or [c for c in found if is_under(c.key, key)]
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


def _candidates(place: str, item: Any, parameters: dict[str, Shape]) -> Iterator[Candidate]:
    if isinstance(item, torch.nn.Module):
        item = item.state_dict()
    elif isinstance(item, list) and _AVERAGED.search(place) and len(item) == len(parameters):
        item = dict(zip(parameters, item, strict=True))  # as torch_ema and diffusers keep them
    if not isinstance(item, Mapping):
        return
    table = unwrapped({k: v for k, v in item.items() if isinstance(k, str) and _is_weight(k, v)})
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
