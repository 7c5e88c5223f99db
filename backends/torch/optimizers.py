"""Read a PyTorch optimizer into neutral terms, and make one from them."""

from collections import defaultdict
from numbers import Real
from typing import Any

import torch
from torch import nn, optim

from convtwin.backends.torch.arrays import to_numpy, to_tensor
from convtwin.backends.training import OptimizerError, Rule, Tracked, listing, without_memory

_KINDS: dict[type, Any] = {optim.SGD: "SGD", optim.Adam: "Adam", optim.AdamW: "Adam"}
_KINDS[optim.RMSprop] = "RMSprop"
_OPTIONS = {
    "SGD": ("momentum", "nesterov", "dampening"),
    "Adam": ("betas", "eps", "amsgrad"),
    "RMSprop": ("alpha", "eps", "momentum", "centered"),
}


def read(optimizer: Any, module: nn.Module, has_new_rate: bool) -> tuple[Rule, list[Tracked]]:
    if type(optimizer) not in _KINDS:
        raise OptimizerError(
            f"Expected a PyTorch SGD, Adam, AdamW or RMSprop, got {type(optimizer).__name__}."
        )
    kind, groups = _KINDS[type(optimizer)], optimizer.param_groups
    for name in ("lr", *_OPTIONS[kind]):
        if len(values := list(dict.fromkeys(str(group[name]) for group in groups))) > 1:
            raise OptimizerError(
                f"The parameter groups differ in {name} ({', '.join(values)}), and Keras has "
                "one for all weights. Give them one value, or move one optimizer per group."
            )
    if any(group["maximize"] for group in groups):
        raise OptimizerError("Keras cannot maximize. Negate the loss, and set maximize=False.")
    if "initial_lr" in groups[0] and not has_new_rate:
        raise OptimizerError(
            "A scheduler drives this optimizer, and is not part of it. Pass learning_rate= with a "
            f"Keras schedule, or with the present rate, {float(groups[0]['lr']):g}, to hold it."
        )
    steps = {int(state["step"]) for state in optimizer.state.values() if "step" in state}
    if kind == "Adam" and len(steps) > 1:
        raise OptimizerError(
            f"The parameters have taken unlike numbers of steps, {sorted(steps)}, and Keras counts "
            "once for all. Set each state's 'step' to one number, or start a new optimizer."
        )
    names = {id(parameter): name for name, parameter in module.named_parameters()}
    tracked = []
    for group in groups:
        decoupled = group.get("decoupled_weight_decay", False)
        decay = {"decoupled_decay" if decoupled else "coupled_decay": float(group["weight_decay"])}
        for parameter in (p for p in group["params"] if p.requires_grad):
            if id(parameter) not in names:
                raise OptimizerError("The optimizer holds parameters that are not the source's.")
            state = optimizer.state.get(parameter, {})
            slots = {k: to_numpy(v) for k, v in state.items() if k != "step" and v is not None}
            tracked.append(Tracked(parameter, names[id(parameter)], slots, **decay))
    options = {name: groups[0][name] for name in _OPTIONS[kind]}
    return Rule(kind, float(groups[0]["lr"]), options, max(steps, default=0)), tracked


def write(rule: Rule, tracked: list[Tracked], module: nn.Module, learning_rate: Any) -> Any:
    if not isinstance(learning_rate, Real | torch.Tensor | None):
        raise OptimizerError(
            f"For PyTorch, learning_rate= is a number, not a {type(learning_rate).__name__}. "
            "Drive the result with a torch.optim.lr_scheduler."
        )
    decoupled = [entry for entry in tracked if entry.decoupled_decay]
    if decoupled and not without_memory(rule):
        if rule.kind != "Adam":
            raise OptimizerError(
                f"Keras takes weight_decay from the weights; PyTorch's {rule.kind} adds it "
                "to the gradient. Set optimizer.weight_decay = None, and after each PyTorch step "
                f"multiply the weights by 1 - lr * {decoupled[0].decoupled_decay:g}."
            )
        if coupled := [entry for entry in tracked if entry.coupled_decay]:
            raise OptimizerError(
                f"AdamW cannot also hold the L2 regularizers of {listing(coupled)}. "
                "Remove them from the source, and add their penalty to the PyTorch loss."
            )
    groups = defaultdict(list)
    for entry in tracked:
        groups[entry.coupled_decay + entry.decoupled_decay].append(entry.variable)
    kind = optim.AdamW if rule.kind == "Adam" and decoupled else getattr(optim, rule.kind)
    optimizer = kind(
        [{"params": parameters, "weight_decay": decay} for decay, parameters in groups.items()],
        lr=rule.learning_rate if learning_rate is None else float(learning_rate),
        **rule.options,
    )
    for entry in (entry for entry in tracked if entry.slots):
        state = {name: to_tensor(slot).to(entry.variable) for name, slot in entry.slots.items()}
        steps = {} if rule.kind == "SGD" else {"step": torch.tensor(float(rule.steps))}
        optimizer.state[entry.variable] = steps | state
    if rule.epsilon_under_root:
        _keep_epsilon_under_root(optimizer)
    return optimizer


def _keep_epsilon_under_root(optimizer: Any) -> None:
    """Divide by sqrt(v + eps²), as Keras does, by lending eps² to the average for each step.

    Keras's default makes eps 3e-4. Added outside the root, that would slow every small gradient.
    """
    lent: list[tuple[dict[str, Any], float]] = []

    def averages(group: dict[str, Any]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        return [
            (p, optimizer.state[p]["square_avg"]) for p in group["params"] if p in optimizer.state
        ]

    def lend(*_: Any) -> None:
        # To all, since a closure makes the gradients only after this.
        for group in optimizer.param_groups:
            lent.append((group, group["eps"]))
            for _weight, average in averages(group):
                average += group["eps"] ** 2 / group["alpha"]
            group["eps"] = 0.0

    def take_back(*_: Any) -> None:
        while lent:
            group, group["eps"] = lent.pop()
            for weight, average in averages(group):
                decay = 1 if weight.grad is None else group["alpha"]
                average.sub_(group["eps"] ** 2 / group["alpha"] * decay).clamp_(min=0)

    optimizer.register_step_pre_hook(lend)
    optimizer.register_step_post_hook(take_back)
