"""Read a Keras optimizer into neutral terms, and make one from them."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import keras
import numpy as np
from keras import optimizers

from convtwin.backends.keras import private_optimizers as private
from convtwin.backends.training import OptimizerError, Rule, Tracked, listing, without_memory

_KINDS: dict[type, Any] = {optimizers.SGD: "SGD", optimizers.Adam: "Adam", optimizers.AdamW: "Adam"}
_KINDS[optimizers.RMSprop] = "RMSprop"
# Keras's name for each option of PyTorch's.
_OPTIONS = {
    "SGD": {"momentum": "momentum", "nesterov": "nesterov"},
    "Adam": {"eps": "epsilon", "amsgrad": "amsgrad"},
    "RMSprop": {"alpha": "rho", "eps": "epsilon", "momentum": "momentum", "centered": "centered"},
}
_IN_THE_LOOP = {
    "clipnorm": "call torch.nn.utils.clip_grad_norm_ on each parameter before each step",
    "global_clipnorm": "call torch.nn.utils.clip_grad_norm_ before each step",
    "clipvalue": "call torch.nn.utils.clip_grad_value_ before each step",
    "use_ema": "keep a torch.optim.swa_utils.AveragedModel",
    "gradient_accumulation_steps": "step once in so many batches",
    "loss_scale_factor": "use torch.amp.GradScaler",
}


def _scale(kind: str, slot: str, rate: float) -> float:
    """Keras keeps the learning rate inside a momentum, and in SGD its sign too."""
    return 1.0 if slot != "momentum_buffer" else -rate if kind == "SGD" else rate


def _l2(variable: Any) -> float:
    """The coupled decay that a variable's regularizer amounts to."""
    penalty = variable.regularizer
    if penalty is None:
        return 0.0
    is_l2 = type(penalty) in (keras.regularizers.L2, keras.regularizers.L1L2)
    if not is_l2 or getattr(penalty, "l1", None):
        raise OptimizerError(
            f"{variable.path!r} has a regularizer other than L2, which no optimizer holds. "
            "Remove it, and add its penalty to the loss."
        )
    return 2 * float(penalty.l2)


def read(optimizer: Any, model: Any, has_new_rate: bool) -> tuple[Rule, list[Tracked]]:
    if type(optimizer) not in _KINDS:
        raise OptimizerError(
            f"Expected a Keras SGD, Adam, AdamW or RMSprop, got {type(optimizer).__name__}."
        )
    for option, instead in _IN_THE_LOOP.items():
        if getattr(optimizer, option):
            raise OptimizerError(
                f"PyTorch has no {option}. Set optimizer.{option} = None, and {instead}."
            )
    # The shortest digits of the float32, so that 0.001 stays 0.001.
    rate = float(str(np.asarray(optimizer.learning_rate)))
    if not isinstance(optimizer.learning_rate, keras.Variable) and not has_new_rate:
        raise OptimizerError(
            "A PyTorch optimizer holds no schedule. Pass learning_rate= with the present rate, "
            f"{rate:g}, and drive the result with a torch.optim.lr_scheduler."
        )
    kind = _KINDS[type(optimizer)]
    options = {ours: getattr(optimizer, theirs) for ours, theirs in _OPTIONS[kind].items()}
    if kind == "Adam":
        options["betas"] = (optimizer.beta_1, optimizer.beta_2)
    elif kind == "RMSprop":
        options["eps"] = math.sqrt(options["eps"])
    elif not options["momentum"]:
        options["nesterov"] = False
    if not optimizer.built:  # a copy is built, so that the user's stays as it is
        optimizer = private.built_copy(optimizer, model.trainable_variables)
    own = set(map(id, model.weights))
    tracked = []
    for variable, slots in private.slots(optimizer, kind):
        if id(variable) not in own:
            raise OptimizerError("The optimizer holds variables that are not the source's.")
        arrays = {name: x.numpy() / (_scale(kind, name, rate) or 1) for name, x in slots.items()}
        decay = float(optimizer.weight_decay or 0) * private.decays(optimizer, variable)
        if variable.trainable:
            tracked.append(Tracked(variable, variable.path, arrays, _l2(variable), decay))
    return Rule(kind, rate, options, int(optimizer.iterations), kind == "RMSprop"), tracked


def write(rule: Rule, tracked: list[Tracked], model: Any, learning_rate: Any) -> Any:
    if not (isinstance(learning_rate, Real | None) or callable(learning_rate)):
        raise OptimizerError(
            "For Keras, learning_rate= is a number or one of keras.optimizers.schedules, "
            f"not a {type(learning_rate).__name__}."
        )
    entries = {id(entry.variable): entry for entry in tracked}
    if missing := [Tracked(x, x.path) for x in model.trainable_weights if id(x) not in entries]:
        raise OptimizerError(
            f"The optimizer does not train what the target has as {listing(missing)}, and `fit` "
            "would. Set trainable = False on those layers."
        )
    tracked = [_beside_regularizer(rule, entries[id(x)]) for x in model.trainable_weights]
    _check_regularizers(tracked)
    decays = {entry.decoupled_decay for entry in tracked} - {0}
    if len(decays) > 1:
        raise OptimizerError(
            f"The parameter groups differ in weight_decay ({sorted(decays)}), and a Keras "
            "optimizer has one rate, or none, for each weight. Give them one value."
        )
    options = {theirs: rule.options[ours] for ours, theirs in _OPTIONS[rule.kind].items()}
    if rule.kind == "Adam":
        options["beta_1"], options["beta_2"] = map(float, rule.options["betas"])
    elif rule.kind == "RMSprop":
        options["epsilon"] **= 2
    elif rule.options.get("dampening") and rule.options["momentum"]:
        raise OptimizerError(
            "Keras's SGD has no dampening. For the same steps, set it to 0, multiply lr by "
            "1 - dampening, and divide each momentum_buffer by the same."
        )
    if "momentum" in options:
        options["momentum"] = float(options["momentum"])
    kind = optimizers.AdamW if rule.kind == "Adam" and decays else getattr(optimizers, rule.kind)
    rate = rule.learning_rate if learning_rate is None else learning_rate
    optimizer = kind(
        rate if callable(rate) else float(rate), weight_decay=max(decays, default=None), **options
    )
    optimizer.exclude_from_weight_decay(
        [x.variable for x in tracked if decays and not x.decoupled_decay]
    )
    optimizer.build(model.trainable_variables)
    optimizer.iterations.assign(rule.steps)
    rate = float(np.asarray(optimizer.learning_rate))
    for variable, slots in private.slots(optimizer, rule.kind):
        for name, array in entries[id(variable)].slots.items():
            slots[name].assign(array * _scale(rule.kind, name, rate))
    return optimizer


def _beside_regularizer(rule: Rule, entry: Tracked) -> Tracked:
    """In plain SGD the optimizer can do the decay that no regularizer does."""
    if not without_memory(rule) or _l2(entry.variable):
        return entry
    return replace(
        entry, coupled_decay=0, decoupled_decay=entry.coupled_decay + entry.decoupled_decay
    )


def _check_regularizers(tracked: list[Tracked]) -> None:
    unlike = [
        x for x in tracked if not math.isclose(_l2(x.variable), x.coupled_decay, rel_tol=1e-6)
    ]
    if not unlike:
        return
    wanted = unlike[0].coupled_decay
    unlike = [entry for entry in unlike if entry.coupled_decay == wanted]
    value = f"keras.regularizers.L2({wanted / 2:g})" if wanted else "None"
    paths = [entry.name for entry in unlike]
    only = "" if len(unlike) == len(tracked) else f"if weight.path in {paths!r}: "
    raise OptimizerError(
        f"The source adds a weight decay of {wanted:g} to the gradient of {listing(unlike)}. "
        "In Keras that is a regularizer, which `fit` adds to the loss (in your own loop, add "
        "sum(target.losses)). Run this, and try again:\n"
        f"  for weight in target.trainable_weights:\n      {only}weight.regularizer = {value}"
    )
