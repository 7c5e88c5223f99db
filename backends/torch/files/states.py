"""Put a checkpoint's weights into a module: all of them, or none."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from convtwin.backends.saved import (
    INTO,
    LoadError,
    Shape,
    UntrustedError,
    check_fit,
    check_skip,
    explained,
    is_skipped,
    untrusted,
)
from convtwin.backends.torch.files import candidates
from convtwin.backends.torch.files.candidates import Candidate

# Counters that change no output, and that older or newer code lacks.
_OPTIONAL = ("num_batches_tracked", "n_averaged")


def fill(
    module: torch.nn.Module, checkpoint: Any, key: str | None, skip: Sequence[str]
) -> torch.nn.Module:
    state = module.state_dict(keep_vars=True)
    if any(getattr(value, "is_meta", False) for value in state.values()):
        raise LoadError("the model is on the meta device. Call model.to_empty(device='cpu') first.")
    if any(map(torch.nn.parameter.is_lazy, state.values())):
        raise LoadError("the model has lazy layers. Run it once first, so that they have shapes.")
    names = _plain_names(list(state))
    left = {plain for plain, name in names.items() if is_skipped(name, skip)}
    own = _kept({plain: state[name] for plain, name in names.items() if plain not in left}, skip)
    # A tied parameter cannot identify a set, since safetensors keeps only one of its names.
    counts = Counter(map(id, own.values()))
    untied = {name: value for name, value in own.items() if counts[id(value)] == 1}
    parameters = {n: v for n, v in untied.items() if isinstance(v, torch.nn.Parameter)}
    chosen = candidates.choose(checkpoint, _shapes(parameters or own), _shapes(own), key)
    check_skip(skip, [*state, *names, *chosen.weights])
    saved = _without_rebuilt(module, state, chosen.weights)
    given = _completed(_kept(saved, [*skip, *left]), own)
    _check_fit(module, own, given, chosen)
    _assign(module, {names[plain]: given[plain] for plain in own})
    return module


def _kept(weights: dict[str, Any], skip: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in weights.items() if not is_skipped(name, skip)}


def _without_rebuilt(
    module: torch.nn.Module, state: dict[str, Any], weights: dict[str, Any]
) -> dict[str, Any]:
    """TorchScript also saves the buffers that are not persistent, which the model already has."""
    rebuilt = {
        name
        for name, buffer in module.named_buffers()
        if name not in state and torch.is_tensor(weights.get(name))
        if torch.equal(buffer.cpu(), weights[name].to(buffer.dtype))
    }
    return {name: value for name, value in weights.items() if name not in rebuilt}


def _check_fit(
    module: torch.nn.Module, own: dict[str, Any], given: dict[str, Any], chosen: Candidate
) -> None:
    hint = f"To take only the weights under {chosen.prefix!r}, pass key={chosen.key!r}."
    beside = {f"{name} (outside {chosen.prefix!r})": value for name, value in chosen.beside.items()}
    hints = [hint] if beside else _part_hints(module, given)
    try:
        check_fit(_shapes(own), _shapes(given | beside), hints)
    except LoadError as error:
        if not chosen.in_module:
            raise
        raise UntrustedError(
            *error.args, "If the pickled module's own code adds to its state, pass trust=True."
        ) from None


def _part_hints(module: torch.nn.Module, given: dict[str, Any]) -> list[str]:
    """A file may hold the weights of a network, and the model be a wrapper around that."""
    names = {name for name in given if not name.endswith(_OPTIONAL)}
    return [
        f"These are the weights of its part {name!r}. Load them into that, or port it alone."
        for name, part in module.named_children()
        if names and names == {n for n in part.state_dict() if not n.endswith(_OPTIONAL)}
    ]


def whole_module(checkpoint: Any, key: str | None) -> torch.nn.Module:
    modules = {
        place: item
        for place, item in candidates.places(checkpoint).items()
        if candidates.is_module(item) and candidates.is_under(place, key)
    }
    if not modules:
        raise LoadError(
            "it holds weights (a state dict) but no model.",
            "Build the model in PyTorch, and pass it: convtwin.load(path, into=model).",
        )
    module, *others = modules.values()
    if not isinstance(module, torch.nn.Module):
        raise untrusted("it holds a pickled module", INTO)
    if others:
        raise candidates.several(list(modules))
    return module


def _plain_names(names: list[str]) -> dict[str, str]:
    """Each of the module's names, by what is left of it without wrappers."""
    plain = candidates.unwrapped({name: name for name in names})
    if all(name.startswith("model.") for name in plain):
        return {short.removeprefix("model."): name for short, name in plain.items()}
    return plain


def _shapes(weights: dict[str, Any]) -> dict[str, Shape]:
    return {name: tuple(getattr(value, "shape", ())) for name, value in weights.items()}


def _completed(weights: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """With what a file may leave out: counters, and all names but one of a tied weight."""
    given = {n: v for n, v in weights.items() if n in own or not n.endswith(_OPTIONAL)}
    first_names: dict[int, str] = {}
    for name in filter(given.__contains__, own):
        first = first_names.setdefault(id(own[name]), name)
        if torch.is_tensor(own[name]) and not _same(given[first], given[name]):
            raise LoadError(f"{first} and {name} differ, but are one tied weight in the model.")
    for name, value in own.items():
        if id(value) in first_names:
            given.setdefault(name, given[first_names[id(value)]])
        elif name.endswith(_OPTIONAL):
            given[name] = value
    return given


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a is b or torch.equal(a, b)


def _assign(module: torch.nn.Module, weights: dict[str, Any]) -> None:
    state = module.state_dict()  # It carries the layers' versions, which their hooks read.
    before = copy.deepcopy(state)
    state.update(weights)
    try:
        with explained("the model rejects its weights, and is unchanged"):
            module.load_state_dict(state)
    except BaseException:
        module.load_state_dict(before)
        raise
