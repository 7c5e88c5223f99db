"""Dense and recurrent layers, norms and dropout."""

import math
from typing import Any

import numpy as np

from convtwin.backends.codegen.syntax import Call, Expression, Form, Group, Literal, option
from convtwin.backends.codegen.writer import subscript
from convtwin.backends.torch.write.arithmetic import functional_name
from convtwin.backends.torch.write.writer import TorchWriter
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Unsupported, Value, Weight, is_fixed, permuted

_CELLS = {"lstm": "LSTM", "gru": "GRU", "simple": "RNN"}


@TorchWriter.writes(ops.Linear)
def _linear(w: TorchWriter, op: ops.Linear, x: Value, matrix: Value, bias: Any = None) -> Any:
    if not w.holds_kernel(matrix):
        return Call("F.linear", *map(w.tensor, w.node.inputs))
    own, bias = w.own_bias(matrix, bias)
    sizes = Literal(matrix.shape[1], "in_features"), Literal(matrix.shape[0], "out_features")
    held = {"weight": matrix, "bias": own}
    module = w.module("Linear", *sizes, weights=held, bias=option(own is not None, True))
    return w.with_bias(Call(module, w.tensor(x)), bias)


def _norm(w: TorchWriter, op: Any, given: Any, kind: str, *args: Any, **options: Any) -> Any:
    """What the module cannot own is applied after it."""
    x, *rest = given
    gamma, beta = (rest.pop(0) if present else None for present in (op.scale, op.shift))
    rest = [] if getattr(op, "forced", False) else rest
    owned = w.holds([gamma, beta], *rest)
    held = {"weight": gamma, "bias": beta} if owned else {}
    held |= dict(zip(("running_mean", "running_var"), rest, strict=False))
    affine = owned and (op.scale or op.shift)
    per_cell = isinstance(op, ops.LayerNorm)
    options["elementwise_affine" if per_cell else "affine"] = option(affine, True)
    if affine and not op.shift and kind != "RMSNorm":
        options["bias"] = False

    def wrap(call: Expression) -> Expression:
        call = Call("without_scale", call) if affine and not op.scale else call
        return Call("keep_statistics", call) if getattr(op, "frozen", False) else call

    eps = option(op.epsilon, None if kind == "RMSNorm" else 1e-5)
    y: Expression = Call(
        w.module(kind, *args, weights=held, wrap=wrap, eps=eps, **options), w.tensor(x)
    )
    if owned:
        return y
    after = 0 if per_cell else x.rank - 2
    if gamma:
        y = Form(
            "{} * {}" + ("[:" + ", None" * after + "]") * bool(after), w.step(y), w.tensor(gamma)
        )
    return w.with_bias(y, beta, after)


@TorchWriter.writes(ops.BatchNorm)
def _batch_norm(w: TorchWriter, op: ops.BatchNorm, *given: Value) -> Any:
    x = given[0]
    if x.rank > 5:
        raise Unsupported("has more than five axes")
    return _norm(
        w,
        op,
        given,
        f"BatchNorm{max(x.rank - 2, 1)}d",
        Literal(x.shape[1], "channels"),
        momentum=option(op.momentum, 0.1),
        track_running_stats=option(not op.forced, True),
    )


@TorchWriter.writes(ops.GroupNorm)
def _group_norm(w: TorchWriter, op: ops.GroupNorm, *given: Value) -> Any:
    sizes = Literal(op.groups, "groups"), Literal(given[0].shape[1], "channels")
    return _norm(w, op, given, "GroupNorm", *sizes)


@TorchWriter.writes(ops.LayerNorm)
def _layer_norm(w: TorchWriter, op: ops.LayerNorm, *given: Value) -> Any:
    shape = permuted(given[0].shape, op.axes)
    if not is_fixed(shape):
        raise Unsupported("normalises over a size that follows the input")
    size = Literal(shape if shape[1:] else shape[0], "features")
    return _norm(w, op, given, "RMSNorm" if op.rms else "LayerNorm", size)


@TorchWriter.writes(ops.Dropout)
def _dropout(w: TorchWriter, op: ops.Dropout, x: Value) -> Any:
    y, rate = w.tensor(x), Literal(op.rate, "rate")
    if op.kind in ("gaussian", "noise"):
        deviation = op.rate if op.kind == "noise" else math.sqrt(op.rate / (1 - op.rate))
        noise = Form("{} * torch.randn_like({})", Literal(deviation, "deviation"), y)
        noisy = Form("{} + {}" if op.kind == "noise" else "{} * (1 + {})", y, noise)
        return noisy if op.forced else Form("{} if self.training else {}", noisy, y)
    per_channel = op.kind == "plain" and 2 < x.rank < 6 and op.shared == tuple(range(2, x.rank))
    plain = f"Dropout{x.rank - 2}d" if per_channel else "Dropout"
    kind = "AlphaDropout" if op.kind == "alpha" else plain

    def drop(x: Expression) -> Call:
        name = "F.alpha_dropout" if op.kind == "alpha" else f"F.{kind.lower()}"
        return Call(name, x, rate, training=True) if op.forced else Call(w.module(kind, rate), x)

    if kind != "Dropout" or not op.shared:
        return drop(y)
    cells = subscript(y, [(None, 1 if axis in op.shared else None, 1) for axis in range(x.rank)])
    return Form("{} * {}", y, drop(Call("torch.ones_like", cells)))


@TorchWriter.writes(ops.Recurrent)
def _recurrent(w: TorchWriter, op: ops.Recurrent, x: Value, *rest: Any) -> Any:
    count = op.weights * op.directions
    learned = [rest[i : i + op.weights] for i in range(0, count, op.weights)]
    states = [[w.tensor(s) for s in rest[count:][i * op.states :][: op.states]] for i in (0, 1)]
    usual = op.activation == "tanh" or (op.cell, op.activation) == ("simple", "relu")
    alike = len({weight.trainable for weight in rest[:count]}) == 1
    owned = alike and w.owns(rest[:count], lambda node: node.inputs[1 : 1 + count])
    if not (usual and owned and op.gate_activation == "sigmoid" and op.reset_after):
        return _written_out(w, op, x, learned, states)
    held: dict[str, Weight] = {}
    for suffix, (on_input, on_state, *bias) in zip(("l0", "l0_reverse"), learned, strict=False):
        held |= {f"weight_ih_{suffix}": on_input, f"weight_hh_{suffix}": on_state}
        if bias:
            both = bias[0].rows(0, 1).reshaped((-1,)), bias[0].rows(1, 2).reshaped((-1,))
            if op.cell != "gru":
                both = bias[0], bias[0].mapped(bias[0].shape, np.zeros_like, np.zeros_like)
            held |= dict(zip((f"bias_ih_{suffix}", f"bias_hh_{suffix}"), both, strict=True))
    options: Any = {"nonlinearity": option(op.activation, "tanh")} if op.cell == "simple" else {}
    module = w.module(
        _CELLS[op.cell],
        Literal(x.shape[2], "in_features"),
        Literal(learned[0][1].shape[1], "units"),
        weights=held,
        **options,
        bias=option(op.bias, True),
        batch_first=True,
        bidirectional=option(op.bidirectional, False),
    )
    initial: list[Expression] = [
        Call("torch.stack", Group("[]", kind))
        for kind in zip(*states[: op.directions], strict=True)
    ]
    given = [Group("()", initial)] if initial[1:] else initial
    sequence, state = w.steps(Call(module, w.tensor(x), *given), "sequence", "state")
    kinds = ("[0]", "[1]") if op.cell == "lstm" else ("",)
    return [sequence, *(Form(f"{{}}{k}[{i}]", state) for i in range(op.directions) for k in kinds)]


def _written_out(w: TorchWriter, op: ops.Recurrent, x: Value, learned: Any, states: Any) -> Any:
    cell = "gru_reset_before" if op.cell == "gru" and not op.reset_after else op.cell
    functions = tuple(map(functional_name, (op.activation, op.gate_activation)))
    sequences, last = [], []
    for side, weights in enumerate(learned):
        call = Call(
            "recur",
            cell,
            w.tensor(x),
            Group("[]", map(w.tensor, weights)),
            Group("[]", states[side]),
            activations=functions,
            reverse=option(bool(side), False),
        )
        sequence, *finals = w.steps(call, "sequence", *["state"] * op.states)
        sequences.append(sequence)
        last += finals
    return [
        Call("torch.cat", Group("[]", sequences), dim=2) if op.bidirectional else sequence,
        *last,
    ]
