"""Dense and recurrent layers, norms and dropout."""

import functools
from typing import Any

from convtwin.backends.codegen.syntax import Call, Expression, Form, Group, Literal, option
from convtwin.backends.keras.write.writer import KerasWriter
from convtwin.layouts import weights
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Unsupported, Value

_CELLS = {"lstm": "LSTM", "gru": "GRU", "simple": "SimpleRNN"}


@KerasWriter.writes(ops.Linear)
def _linear(w: KerasWriter, op: ops.Linear, x: Value, matrix: Any, bias: Any = None) -> Any:
    if x.rank < 2 or not w.holds_kernel(matrix):
        rest = "abcdefgh"[: x.rank - 1]
        product = Call("ops.einsum", f"{rest}i,oi->{rest}o", w.tensor(x), w.tensor(matrix))
        return w.with_bias(product, bias)
    own, bias = w.own_bias(matrix, bias)
    held = {"kernel": matrix.transposed((1, 0)), "bias": own}
    units = Literal(matrix.shape[0], "units")
    layer = w.layer("Dense", units, weights=held, use_bias=option(own is not None, True))
    return w.with_bias(Call(layer, w.tensor(x)), bias)


def _norm(w: KerasWriter, op: Any, given: tuple[Value, ...], kind: str, **options: Any) -> Any:
    """A norm over the last axes. What the layer cannot own is applied after it."""
    x, *rest = given
    gamma, beta = (rest.pop(0) if present else None for present in (op.scale, op.shift))
    if not w.holds([], *rest):
        raise Unsupported("has statistics that are computed, or shared with another layer")
    owned = w.holds([gamma, beta], *rest)
    held = {"gamma": gamma, "beta": beta} if owned else {}
    held |= dict(zip(("moving_mean", "moving_variance"), rest, strict=False))
    call_options = options.pop("call", {})
    options["center"] = option(owned and op.shift, True)
    options["scale"] = option(owned and op.scale, True)
    if kind == "BatchNormalization" and not (owned and (gamma or beta)):
        options["trainable"] = option(True, True)  # or it would not update its statistics
    y: Expression = Call(w.layer(kind, weights=held, **options), w.tensor(x), **call_options)
    if owned:
        return y
    return w.with_bias(Form("{} * {}", w.step(y), w.tensor(gamma)) if gamma else y, beta)


@KerasWriter.writes(ops.BatchNorm)
def _batch_norm(w: KerasWriter, op: ops.BatchNorm, *given: Value) -> Any:
    options: dict[str, Any] = {
        "momentum": option(weights.swap_momentum(op.momentum), 0.99),
        "epsilon": option(op.epsilon, 1e-3),
    }
    if op.forced:
        options |= {"call": {"training": True}, "trainable": option(True, True)}
    return _norm(w, op, given, "BatchNormalization", **options)


@KerasWriter.writes(ops.GroupNorm)
def _group_norm(w: KerasWriter, op: ops.GroupNorm, *given: Value) -> Any:
    epsilon = option(op.epsilon, 1e-3)
    return _norm(w, op, given, "GroupNormalization", groups=op.groups, epsilon=epsilon)


@KerasWriter.writes(ops.LayerNorm)
def _layer_norm(w: KerasWriter, op: ops.LayerNorm, x: Value, *rest: Value) -> Any:
    axes = [axis - x.rank for axis in op.axes]
    axis = option(axes if axes[1:] else axes[0], -1)
    if not op.rms:
        epsilon = option(op.epsilon, 1e-3)
        return _norm(w, op, (x, *rest), "LayerNormalization", axis=axis, epsilon=epsilon)
    if rest and w.holds(rest):
        epsilon = option(op.epsilon, 1e-6)
        layer = w.layer("RMSNormalization", weights={"scale": rest[0]}, axis=axis, epsilon=epsilon)
        return Call(layer, w.tensor(x))
    y = Call("ops.rms_normalization", w.tensor(x), axis=axis, epsilon=op.epsilon)
    return Form("{} * {}", w.step(y), w.tensor(rest[0])) if rest else y


@KerasWriter.writes(ops.Dropout)
def _dropout(w: KerasWriter, op: ops.Dropout, x: Value) -> Any:
    kind = "AlphaDropout" if op.kind == "alpha" else "Dropout"
    options: dict[str, Any] = {}
    if kind == "Dropout" and 2 < x.rank < 6 and op.shared == tuple(range(1, x.rank - 1)):
        kind = f"SpatialDropout{x.rank - 2}D"
    elif op.shared:
        options["noise_shape"] = tuple(1 if axis in op.shared else None for axis in range(x.rank))
    layer = w.layer(kind, Literal(op.rate, "rate"), **options)
    return Call(layer, w.tensor(x), **({"training": True} if op.forced else {}))


@KerasWriter.writes(ops.Recurrent)
def _recurrent(w: KerasWriter, op: ops.Recurrent, x: Value, *rest: Any) -> Any:
    learned, states = rest[: op.weights * op.directions], rest[op.weights * op.directions :]
    alike = len({getattr(weight, "trainable", None) for weight in learned}) == 1
    if not alike or not w.owns(learned, lambda node: node.inputs[1 : 1 + len(learned)]):
        raise Unsupported("has weights that are only partly frozen, or shared with another layer")
    held = {}
    for i, side in enumerate(["forward_layer.", "backward_layer."] if op.bidirectional else [""]):
        slots = ("kernel", "recurrent_kernel", "bias")
        for slot, weight in zip(slots, learned[i * op.weights :][: op.weights], strict=False):
            weight = weight if slot == "bias" else weight.transposed((1, 0))
            if op.cell == "gru":
                swap = functools.partial(weights.swap_gru_gates, axis=-1)
                weight = weight.mapped(weight.shape, swap, swap)
            held[f"{side}cell.{slot}"] = weight
    units = Literal(learned[1].shape[1], "units")
    with_states = any(
        w.graph.use_count(v) for call in w.graph.users[learned[0]] for v in call.outputs[1:]
    )
    options: dict[str, Any] = {
        "activation": option(op.activation, "tanh"),
        "use_bias": option(op.bias, True),
        "return_sequences": True,
        "return_state": option(with_states, False),
    }
    if op.bidirectional:
        inner = Call(
            f"layers.{_CELLS[op.cell]}", units, **options, dtype=option(x.dtype, "float32")
        )
        layer = w.layer("Bidirectional", inner, weights=held, key=learned)
    else:
        layer = w.layer(_CELLS[op.cell], units, weights=held, key=learned, **options)
    initial = {"initial_state": Group("[]", map(w.tensor, states))} if states else {}
    call = Call(layer, w.tensor(x), **initial)
    return (
        list(w.steps(call, "sequence", *["state"] * len(w.node.outputs[1:])))
        if with_states
        else call
    )
