"""One row for each Keras layer and operation that goes to PyTorch."""

import functools

import keras
import tensorflow as tf
from keras import layers as L
from keras import ops
from keras.src.applications import convnext, inception_resnet_v2

from convtwin.backends.keras.old_activations import hard_sigmoid_keras2
from support import keras_custom as custom
from support.keras_parity import Case, noise

ROW, STEPS, MAP, EVEN, CUBE, VOLUME = (6,), (7, 4), (7, 10, 4), (8, 6, 4), (4, 4, 4), (5, 6, 7, 2)
SHAPES = {1: (10, 4), 2: MAP, 3: VOLUME}
SIZES = ((8, 8, 4), (9, 12, 4), (13, 7, 4), (18, 15, 4))
FIRST = {"data_format": "channels_first"}
Line = functools.partial(Case, moved="in out")  # a 1-D feature map
Free = functools.partial(Case, shapes=MAP, other_sizes=SIZES)


def chain(*steps):
    return lambda x: functools.reduce(lambda y, step: step(y), steps, x)


def on_list(layer, **options):
    return lambda *xs: layer(list(xs), **options)


def twice(layer, between=lambda x: x):
    return lambda x: [layer(x), layer(between(x))]


def after_conv(function, shape=MAP, **options):
    """The tensor is a feature map on both sides, so the function's axes must be renumbered."""
    return Case(chain(L.Conv2D(shape[-1], 1), function), shape, **options)


def each_rank(kind, *args, moved="in out", **options):
    label = "-".join([kind.format("n"), *map(str, args), *(f"{k}={v}" for k, v in options.items())])
    return {
        f"{label}-{rank}d": Case(getattr(L, kind.format(rank))(*args, **options), shape, moved)
        for rank, shape in SHAPES.items()
        if hasattr(L, kind.format(rank))
    }


CONVOLUTIONS = {
    **each_rank("Conv{}D", 4, 3, activation="relu"),
    **each_rank("Conv{}D", 4, 3, strides=2, padding="same"),
    **each_rank("Conv{}D", 4, 2, dilation_rate=3, padding="same", use_bias=False),
    **each_rank("Conv{}D", 4, 3, groups=2),
    **each_rank("DepthwiseConv{}D", 3, strides=2, depth_multiplier=2, padding="same"),
    **each_rank("SeparableConv{}D", 5, 3, depth_multiplier=2, dilation_rate=2, activation="elu"),
    **each_rank("Conv{}DTranspose", 3, 3, strides=2, padding="same"),
    **each_rank("Conv{}DTranspose", 3, 2, strides=3),
    "causal": Line(L.Conv1D(3, 3, padding="causal", dilation_rate=2), STEPS),
    "oblong": Case(L.Conv2D(3, (1, 4), strides=(2, 3), padding="same"), MAP, modules=("Conv2d",)),
    "equal-sizes": Case(L.Conv2D(4, 3, padding="same"), CUBE),
    "padded-first": Case(chain(L.ZeroPadding2D(((0, 1), (2, 1))), L.Conv2D(3, 3, 2)), MAP),
    "transposed-4": Case(L.Conv2DTranspose(3, 4, 2, "same"), MAP, modules=("ConvTranspose2d",)),
    "transposed-1": Case(L.Conv2DTranspose(3, (1, 5), (2, 3), "same"), MAP),
    "output-padding": Case(L.Conv2DTranspose(3, 3, 2, output_padding=1), MAP),
    "output-padding-same": Case(L.Conv2DTranspose(3, 3, 2, "same", output_padding=0), MAP),
    "channels-first": Case(
        chain(L.Conv2D(3, 3, 2, "same", **FIRST), L.BatchNormalization(1), L.MaxPool2D(**FIRST)),
        MAP,
        kept="in out",
    ),
    "spectral-norm": Case(L.SpectralNormalization(L.Conv2D(3, 3)), MAP),
    "shared-at-two-parities": Case(
        twice(L.Conv2D(3, 3, 2, "same"), L.Cropping2D(((1, 0), (1, 0)))), (7, 7, 2)
    ),
    "shared-padded-once": Case(twice(L.Conv2D(3, 3), L.ZeroPadding2D()), MAP),
    "op-conv": Case(lambda x: ops.conv(x, noise(3, 2, 4, 5), 2, "same"), MAP),
    "op-depthwise": Case(lambda x: ops.depthwise_conv(x, noise(3, 3, 4, 2)), MAP),
    "op-separable": Case(
        lambda x: ops.separable_conv(x, noise(3, 3, 4, 1), noise(1, 1, 4, 3)), MAP
    ),
    "op-transposed": Case(lambda x: ops.conv_transpose(x, noise(3, 3, 5, 4), 2, "same"), MAP),
}

POOLS = {
    **each_rank("MaxPooling{}D", 2),
    **each_rank("MaxPooling{}D", 3, 2, "same"),
    **each_rank("AveragePooling{}D", 3, 2, "same"),
    **each_rank("AveragePooling{}D", 3, 1, "same"),
    **each_rank("AdaptiveAveragePooling{}D", 3),
    **each_rank("AdaptiveMaxPooling{}D", 3),
    "window-beyond-the-volume": Case(L.AveragePooling3D(3, 1, "same"), (2, 4, 4, 2)),
    "zeros-then-max": Case(chain(L.ZeroPadding2D(), L.MaxPool2D(3, 2)), EVEN),
    "zeros-then-mean": Case(chain(L.ZeroPadding2D(), L.AvgPool2D(3, 2)), EVEN),
    "global-1d": Case(chain(L.Conv1D(3, 2), L.GlobalAveragePooling1D()), STEPS, "in"),
    "global-2d": Case(L.GlobalMaxPooling2D(keepdims=True), MAP),
    "global-3d": Case(L.GlobalAveragePooling3D(), VOLUME),
    "op-max": Case(lambda x: ops.max_pool(x, 2, 1, "same"), MAP),
    "op-average": Case(lambda x: ops.average_pool(x, (2, 3)), MAP),
}

RESIZING = {
    **each_rank("UpSampling{}D", 2),
    **{
        f"{method}-{size}": Case(L.Resizing(*size, method), MAP)
        for method in ("nearest", "bilinear", "bicubic")
        for size in ((12, 17), (4, 7))
    },
    **{
        method: Case(L.Resizing(4, 13, method, antialias=True), MAP)
        for method in ("bilinear", "bicubic", "lanczos3", "lanczos5")
    },
    "up-bilinear": Case(L.UpSampling2D((2, 3), interpolation="bilinear"), MAP),
    "up-bicubic": Case(L.UpSampling2D(interpolation="bicubic"), MAP),
    "crop-to-ratio": Case(L.Resizing(5, 4, crop_to_aspect_ratio=True), MAP),
    "pad-to-ratio": Case(L.Resizing(6, 6, pad_to_aspect_ratio=True, fill_value=1.0), MAP),
    "op-area": Case(lambda x: ops.image.resize(x, (3, 4), "area"), MAP),
    "depth-to-space": Case(lambda x: ops.depth_to_space(x, 2), (3, 5, 8)),
    "space-to-depth": Case(lambda x: ops.space_to_depth(x, 2), EVEN),
}

NORMS = {
    **{f"batch-{n}d": Case(L.BatchNormalization(), shape) for n, shape in SHAPES.items() if n > 1},
    "batch-row": Case(L.BatchNormalization(epsilon=0.1), ROW, modules=("BatchNorm1d",)),
    "batch-steps": Case(L.BatchNormalization(), STEPS, permutes=2),
    "batch-no-scale": after_conv(L.BatchNormalization(scale=False)),
    "batch-no-shift": after_conv(L.BatchNormalization(center=False)),
    "batch-neither": after_conv(L.BatchNormalization(scale=False, center=False)),
    "layer": Case(L.LayerNormalization(), STEPS, modules=("LayerNorm",)),
    "layer-channels": after_conv(L.LayerNormalization(), permutes=2),
    "layer-all": after_conv(L.LayerNormalization([1, 2, 3]), CUBE),
    "layer-no-scale": Case(L.LayerNormalization(scale=False), STEPS),
    "layer-no-shift": Case(L.LayerNormalization(center=False), STEPS),
    "rms": Case(L.RMSNormalization(), STEPS, modules=("RMSNorm",)),
    "group": after_conv(L.GroupNormalization(2), modules=("GroupNorm",)),
    "group-no-scale": after_conv(L.GroupNormalization(2, scale=False)),
    "group-3d": Case(L.GroupNormalization(2), VOLUME),
    "group-row": Case(L.GroupNormalization(2), ROW),
    "instance": Case(L.GroupNormalization(-1, scale=False, center=False), MAP),
    "unit": after_conv(L.UnitNormalization()),
    "op-normalize": Case(lambda x: ops.normalize(x, 1, 1), STEPS),
    "op-layer": Case(lambda x: ops.layer_normalization(x, noise(4), noise(4)), STEPS),
    "op-rms": Case(lambda x: ops.rms_normalization(x, noise(4)), STEPS),
    "op-batch": Case(lambda x: ops.batch_normalization(x, noise(4), noise(4) ** 2, -1), MAP),
}

_NAMED = """
    relu relu6 sigmoid tanh silu mish gelu selu elu celu softplus softsign log_sigmoid hard_sigmoid
    hard_swish hard_tanh hard_shrink soft_shrink tanh_shrink leaky_relu exponential linear softmax
    log_softmax glu squareplus sparse_plus sparse_sigmoid
"""
ACTIVATIONS = {
    **{name: Case(chain(lambda x: 3 * x, L.Activation(name)), CUBE) for name in _NAMED.split()},
    "relu-layer": Case(L.ReLU(1.0, 0.1, 0.3), MAP),
    "relu-capped": Case(chain(lambda x: 5 * x, L.ReLU(6.0)), MAP, modules=("ReLU6",)),
    "leaky-layer": Case(L.LeakyReLU(), MAP, modules=("LeakyReLU",)),
    "elu-layer": Case(L.ELU(0.5), MAP),
    "softmax-axis": after_conv(L.Softmax(1), CUBE),
    "softmax-axes": after_conv(L.Softmax((1, 2))),
    "softmax-masked": Case(lambda x, m: L.Softmax()(x, mask=m > 0), [STEPS, STEPS]),
    "prelu-channel": after_conv(L.PReLU(shared_axes=[1, 2]), modules=("PReLU",)),
    "prelu-cell": after_conv(L.PReLU(), CUBE),
    "prelu-shared": Case(twice(L.PReLU(), ops.negative), ROW),
    "op-gelu": Case(ops.gelu, ROW),
    "op-threshold": Case(lambda x: ops.threshold(x, 0.5, -1.0), ROW),
    "of-keras-2": Case(L.Dense(3, hard_sigmoid_keras2()), ROW),
    "of-tensorflow": Case(chain(L.Dense(4, tf.nn.swish), L.Dense(3, tf.nn.softmax)), ROW),
    "a-function": Case(L.Dense(3, lambda x: x * ops.tanh(x)), ROW, modules=("Linear",)),
    "a-layer": Case(L.SeparableConv2D(3, 3, activation=L.LeakyReLU(0.1)), MAP),
}

_UNARY = """
    negative abs fabs sign square exp exp2 expm1 erf erfc sin cos sinh cosh arctan floor ceil round
    trunc copy stop_gradient isnan isinf isfinite nan_to_num tril triu fliplr ones_like
"""
_ON_FRACTIONS = "sqrt rsqrt reciprocal log log1p log2 log10 tan arctanh"
_BINARY = """
    add subtract multiply divide true_divide divide_no_nan maximum minimum floor_divide mod hypot
    logaddexp less less_equal greater greater_equal equal not_equal
"""
_REDUCING = "mean sum max min amax amin prod var std logsumexp argmax argmin norm ptp"
ARITHMETIC = {
    **{name: Case(getattr(ops, name), CUBE) for name in _UNARY.split()},
    **{name: Case(chain(ops.sigmoid, getattr(ops, name)), ROW) for name in _ON_FRACTIONS.split()},
    **{name: Case(getattr(ops, name), [MAP, (1, 10, 1)]) for name in _BINARY.split()},
    **{
        name: Case(functools.partial(getattr(ops, name), axis=2, keepdims=True), CUBE)
        for name in _REDUCING.split()
    },
    **{
        kind: Case(on_list(getattr(L, kind)()), [MAP, MAP])
        for kind in ("Add", "Subtract", "Multiply", "Maximum", "Minimum", "Average")
    },
    "gate-of-lower-rank": Case(on_list(L.Multiply()), [CUBE, (4,)]),
    "scalars": Case(lambda x: (1 - x) ** 2 / 3 + 2**x - ops.maximum(0.5, x), MAP),
    "per-channel": after_conv(lambda x: x * noise(4) + noise(4, 1, 1), CUBE),
    "logic": Case(lambda x: ((x > 0) & ~(x > 1) | (x < -1)) ^ (x > 0.5), MAP),
    "any-all": Case(lambda x: [ops.any(x > 1, 1), ops.all(x < 1, 2)], STEPS),
    "counting": Case(lambda x: ops.sum(x > 0, -1), STEPS),
    "where": Case(lambda x: ops.where(x > 0, 1.0, -1.0) + ops.where(x > 1, x, 0), MAP),
    "select": Case(lambda x: ops.select([x > 1, x > 0], [x, -x], 2.0), ROW),
    "clip": Case(lambda x: ops.clip(x, -0.5, 1), MAP),
    "round-decimals": Case(lambda x: ops.round(x, 1), ROW),
    "casts": Case(lambda x: ops.cast(ops.cast(3 * x, "int32"), "float32"), MAP),
    "one-hot": Case(lambda x: ops.one_hot(ops.argmax(x, -1), 6), ROW),
    "cumsum": after_conv(lambda x: ops.cumsum(x, 2)),
    "diff": after_conv(lambda x: ops.diff(x, 2, 1)),
    "moments": Case(lambda x: ops.moments(x, (1, 2)), MAP),
    "average": Case(lambda x: ops.average(x, 1, noise(7) ** 2), STEPS),
    "whole-batch": Case(lambda x: x - ops.mean(x), MAP),
    "dense": Case(L.Dense(3, "relu"), ROW, modules=("Linear",)),
    "dense-with-lora": Case(L.Dense(3, lora_rank=2), ROW, permutes=None),
    "dense-on-a-map": after_conv(L.Dense(3), permutes=2),
    "einsum-dense": Case(
        L.EinsumDense("abc,cde->abde", (7, 2, 3), bias_axes="d"), STEPS, permutes=1
    ),
    "matmul": Case(lambda a, b: a @ ops.swapaxes(b, 1, 2), [STEPS, (5, 4)], permutes=None),
    "gram": Case(chain(L.Conv2D(3, 1), lambda x: ops.einsum("bhwc,bhwd->bcd", x, x)), MAP),
    "tensordot": Case(lambda x: ops.tensordot(x, noise(7, 4, 3), 2), STEPS),
    "dot": Case(lambda x: ops.dot(x, noise(4, 3)) + ops.inner(x, noise(3, 4)), STEPS),
    "cosine": Case(on_list(L.Dot(-1, normalize=True)), [ROW, ROW]),
    "dot-layer": Case(on_list(L.Dot((1, 2))), [STEPS, (3, 7)]),
}

SHAPING = {
    **{
        f"flatten-{rank}d": Case(
            chain(getattr(L, f"Conv{rank}D")(4, 2), L.Flatten(), L.Dropout(0.1), L.Dense(3)),
            shape,
            moved="in",
        )
        for rank, shape in SHAPES.items()
    },
    "flatten-to-output": after_conv(L.Flatten(), CUBE, permutes=1),
    "flatten-first": Case(
        chain(L.Conv2D(3, 2, **FIRST), L.Flatten(**FIRST), L.Dense(3)), MAP, kept="in"
    ),
    "unflatten": Case(chain(L.Dense(24), L.Reshape((2, 3, 4)), L.Conv2D(2, 1)), ROW, permutes=None),
    "squeeze-excite": after_conv(
        lambda x: x * L.Reshape((1, 1, 4))(L.Dense(4, "sigmoid")(L.GlobalAvgPool2D()(x))), CUBE
    ),
    "permute": after_conv(chain(L.Permute((2, 1, 3)), L.Conv2D(2, 2)), permutes=1),
    "moveaxis": Case(lambda x: ops.moveaxis(ops.transpose(x, (0, 2, 1)), 1, 0), STEPS, permutes=1),
    "rearrange": Case(
        L.Lambda(lambda x: ops.rearrange(x, "b t (h d) -> b h (d t)", h=2), (2, 14)),
        STEPS,
        permutes=1,
    ),
    "rot90": after_conv(lambda x: ops.rot90(x, 3, (1, 2)), permutes=None),
    "squeeze": Case(lambda x: ops.squeeze(ops.expand_dims(x, (1, 3)), 1), ROW),
    "concatenate": Case(lambda a, b: [L.Concatenate()([a, b]), ops.hstack([a, b])], [CUBE, CUBE]),
    "append": Case(lambda a, b: ops.vstack([ops.append(a, b, 1)] * 2), [ROW, ROW]),
    "stack": Case(lambda a, b: ops.stack([a, b], -1), [ROW, ROW]),
    "split": after_conv(lambda x: [*ops.split(x, 2, -1), *ops.split(x, [1, 4], 1)]),
    "unstack": Case(lambda x: ops.unstack(x, axis=2), STEPS),
    "slices": after_conv(lambda x: [x[:, 1:-1, ::2], x[..., ::-1], x[:, 5:1:-2], x[:, 0, -1]]),
    "new-axis": Case(lambda x: x[:, None, 1:], ROW),
    "slice-update": Case(L.Lambda(lambda x: ops.slice_update(x, (0, 2), 2 * x[:, :3]), ROW), ROW),
    "op-slice": Case(lambda x: ops.slice(x, (0, 1, 2), (-1, 3, 2)), STEPS),
    "take": after_conv(lambda x: ops.take(x, [2, 0, -1], axis=-1)),
    "flip-and-roll": after_conv(lambda x: ops.roll(ops.flip(x, 2), (1, -2), (1, 3))),
    "tile": after_conv(lambda x: ops.tile(x, (1, 2, 1, 3))),
    "repeat": after_conv(lambda x: ops.repeat(x, 2, axis=-1)),
    "repeat-vector": Case(L.RepeatVector(3), ROW),
    **{
        f"pad-{mode}": after_conv(
            functools.partial(ops.pad, pad_width=((0, 0), (1, 2), (2, 0), (0, last)), mode=mode)
        )
        for mode, last in (("constant", 1), ("reflect", 0), ("symmetric", 2))
    },
    "pad-upper-case": Case(lambda x: ops.pad(x, ((0, 0), (1, 2)), "REFLECT"), ROW),
    "pad-value": Case(lambda x: ops.pad(x, ((0, 0), (1, 2)), constant_values=3), ROW),
    "pad-images": Case(lambda x: ops.image.pad_images(x, 1, 2, None, None, 9, 15), MAP),
    "crop-images": Case(lambda x: ops.image.crop_images(x, None, 2, 1, None, 4, 5), MAP),
    **each_rank("ZeroPadding{}D", 2, moved=""),
    **each_rank("Cropping{}D", 1, moved=""),
    "patches": Case(
        lambda x: ops.image.extract_patches(x, 3, 2, padding="same"), MAP, permutes=None
    ),
    "unfold": Case(lambda x: ops.unfold(x, (2, 3), padding=1), MAP, permutes=None),
}

STATES = [STEPS, (3,), (3,)]
SEQUENCES = {
    "lstm": Case(L.LSTM(3), STEPS, modules=("LSTM",)),
    "gru": Case(L.GRU(3, return_sequences=True, return_state=True), STEPS, modules=("GRU",)),
    "simple": Case(L.SimpleRNN(3, "relu", go_backwards=True), STEPS, modules=("RNN",)),
    "stacked": Case(L.RNN([L.LSTMCell(3), L.GRUCell(2)]), STEPS),
    "no-bias": Case(L.LSTM(3, use_bias=False, dropout=0.2), STEPS),
    "lstm-relu": Case(L.LSTM(3, "relu", "hard_sigmoid", return_state=True), STEPS),
    "gru-reset-before": Case(L.Bidirectional(L.GRU(3, reset_after=False)), STEPS),
    "keras-2-gates": Case(L.GRU(3, recurrent_activation=hard_sigmoid_keras2()), STEPS),
    "gru-linear": Case(L.GRU(3, None), STEPS),
    "initial-state": Case(lambda x, h, c: L.LSTM(3)(x, initial_state=[h, c]), STATES),
    "both-ways-initial": Case(
        lambda x, *states: L.Bidirectional(L.GRU(3))(x, initial_state=list(states)), STATES
    ),
    "both-ways-states": Case(L.Bidirectional(L.LSTM(3, return_state=True)), STEPS),
    **{
        f"both-ways-{mode}": Case(L.Bidirectional(L.GRU(3, return_sequences=True), mode), STEPS)
        for mode in ("concat", "sum", "mul", "ave", None)
    },
    "beside-a-branch": Case(lambda x: L.LSTM(4, return_sequences=True)(x) * (x * x + x), STEPS),
    "shared-lstm": Case(twice(L.LSTM(3), ops.negative), STEPS),
    "after-conv": Case(chain(L.Conv1D(3, 2), L.LSTM(2)), STEPS, "in", permutes=1),
    "open-length": Case(L.GRU(3, return_sequences=True), STEPS, other_sizes=((2, 4), (11, 4))),
    "time-distributed": Case(L.TimeDistributed(L.Dense(3)), STEPS),
    "token-ids-as-floats": Case(chain(ops.abs, L.Embedding(9, 3)), ROW, modules=("Embedding",)),
}


def attend(layer, **options):
    return lambda query, value: layer(query, value, **options)


def masked(layer, **options):
    return lambda x, mask: layer(x, x, attention_mask=mask > 0.5, **options)


PAIR = [STEPS, (5, 4)]
Attending = functools.partial(Case, permutes=None, kept="out")
ATTENTION = {
    "cross": Attending(attend(L.MultiHeadAttention(2, 3, 5, output_shape=6)), PAIR),
    "with-key": Attending(L.MultiHeadAttention(2, 3, use_bias=False), [*PAIR, (5, 6)]),
    "scores": Attending(attend(L.MultiHeadAttention(2, 3), return_attention_scores=True), PAIR),
    "causal": Attending(attend(L.MultiHeadAttention(2, 3), use_causal_mask=True), [STEPS, STEPS]),
    "mask": Attending(masked(L.MultiHeadAttention(2, 3)), [STEPS, (7, 7)]),
    "mask-and-dropout": Attending(
        masked(L.MultiHeadAttention(2, 3, dropout=0.1), use_causal_mask=True),
        [STEPS, (7, 7)],
        modules=("Dropout",),
    ),
    "grouped": Attending(attend(L.GroupQueryAttention(3, 4, 2)), PAIR),
    **{
        f"axes-{axes}": after_conv(
            lambda x, axes=axes: L.Conv2D(2, 1)(
                L.MultiHeadAttention(2, 3, attention_axes=axes)(x, x)
            ),
            permutes=None,
        )
        for axes in (None, (1,), (2,))
    },
    "luong": Attending(on_list(L.Attention(True, dropout=0.1), use_causal_mask=True), PAIR),
    "concat": Attending(on_list(L.Attention(True, "concat"), return_attention_scores=True), PAIR),
    "additive": Attending(on_list(L.AdditiveAttention()), PAIR),
    "op": Attending(
        lambda x: ops.dot_product_attention(x, 2 * x, -x, is_causal=True), MAP, kept="in out"
    ),
}

PREPROCESSING = {
    "rescaling": Case(L.Rescaling(1 / 255, -1), MAP),
    "rescaling-channels": Case(L.Rescaling([1, 2, 3, 4], [0, 1, 0, 1]), CUBE),
    "normalization": Case(L.Normalization(), CUBE),
    "normalization-inverted": Case(L.Normalization(1, [1] * 7, [2] * 7, invert=True), MAP),
    "centre-crop": Case(L.CenterCrop(4, 5), MAP),
    "auto-contrast": Case(L.AutoContrast((-1, 1)), MAP),
    "grey": Case(ops.image.rgb_to_grayscale, (4, 5, 3)),
    "caffe": Case(keras.applications.resnet.preprocess_input, (4, 5, 3)),
    "torch-style": Case(keras.applications.densenet.preprocess_input, (4, 5, 3)),
    "pipeline": Case(L.Pipeline([L.RandomFlip(), L.RandomZoom(0.2), L.Rescaling(2)]), MAP),
    "dropout": Case(L.Dropout(0.5), MAP, modules=("Dropout",)),
    "dropout-2d": Case(L.SpatialDropout2D(0.5), MAP, modules=("Dropout2d",)),
    "dropout-alpha": Case(L.AlphaDropout(0.5), ROW, modules=("AlphaDropout",)),
    "noise": Case(chain(L.GaussianNoise(1), L.GaussianDropout(0.5), L.Identity()), ROW),
}

CUSTOM = {
    "lambda": after_conv(
        L.Lambda(lambda x, k: ops.max(x, -1, keepdims=True) * k, arguments={"k": 2})
    ),
    "lambda-of-two": Case(on_list(L.Lambda(lambda xs: xs[0] - xs[1] * noise(4))), [CUBE, CUBE]),
    "own-weights": after_conv(custom.Scale(), CUBE),
    "class-token": Case(custom.Tokens(), EVEN, permutes=None),
    "positions": Case(custom.Positions(), STEPS, modules=("Embedding",)),
    "patches": Case(custom.Patches(), EVEN, permutes=None),
    "shifted-windows": after_conv(
        chain(custom.ShiftedWindows(), L.Conv2D(2, 1)), EVEN, permutes=None
    ),
    "generalised-mean": after_conv(custom.GeneralisedMean()),
    "coordinates": Case(chain(custom.Coordinates(), L.Conv2D(2, 1)), MAP),
    "cell-in-a-loop": Case(custom.Unrolled(), STEPS),
    "latents": Case(custom.Latents(), STEPS, permutes=None),
    "tied": Case(custom.Tied(), ROW, permutes=None),
    "channel-shuffle": after_conv(chain(custom.ChannelShuffle(), L.Conv2D(2, 1)), permutes=None),
    "overrides-call": Case(custom.DoubledConv(3, 3, 2, "same"), EVEN, modules=("Conv2d",)),
    "uses-parents-kernel": Case(custom.GatedDense(3), ROW, permutes=None),
    "overrides-a-part": Case(custom.StandardisedConv(3, 3), MAP, permutes=None),
    "overrides-nothing": Case(lambda x: custom.Sum()([x, custom.WideConv()(x)]), MAP),
    "frozen-norm": Case(custom.FrozenNorm(), MAP, modules=("BatchNorm2d",)),
    "loss-and-metric": Case(custom.Penalised(), ROW),
    "block": Case(custom.Residual(4), MAP, modules=("Residual", "Dropout2d")),
    "subclassed": Case(custom.Classifier(), MAP),
    "functional-subclass": Case(custom.Extended(), (5,), modules=("Linear",)),
    "layer-scale": after_conv(convnext.LayerScale(1e-6, 4), CUBE),
    "stochastic-depth": Case(convnext.StochasticDepth(0.2), MAP, modules=("Dropout",)),
    "scaled-sum": Case(on_list(inception_resnet_v2.CustomScaleLayer(0.2)), [MAP, MAP]),
}

OPEN_SIZES = {
    "same-with-stride": Free(chain(L.Conv2D(3, 3, 2, "same"), L.DepthwiseConv2D(4, 3, "same"))),
    "still-in-every-trace": Case(
        chain(L.MaxPool2D(1, 100), L.Conv2D(3, 2, 2, "same")), MAP, other_sizes=((130, 220, 4),)
    ),
    "stride-beyond-kernel": Free(L.Conv2D(3, 2, 4, "same")),
    "max": Free(L.MaxPool2D(3, 2, "same")),
    "average": Free(L.AvgPool2D(3, 2, "same")),
    "transposed": Free(L.Conv2DTranspose(3, 3, 2, "same")),
    "classifier": Free(chain(L.Conv2D(3, 3), L.GlobalAvgPool2D(), L.Dense(2))),
    "up": Free(chain(L.Cropping2D(1), L.UpSampling2D(interpolation="bilinear"))),
    "up-bicubic": Free(L.UpSampling2D((2, 4), interpolation="bicubic")),
    "to-one-size": Free(L.Resizing(6, 5)),
    "to-anothers-size": Free(lambda x: custom.ResizeTo()(L.MaxPool2D(3)(x), x)),
    "tokens": Free(chain(L.Conv2D(3, 1), L.Reshape((-1, 3)), L.Dense(2)), permutes=None),
    "shuffle": Free(lambda x: ops.depth_to_space(x, 2)),
}

CASES = {
    f"{family}-{name}": case
    for family, cases in {
        "conv": CONVOLUTIONS,
        "pool": POOLS,
        "resize": RESIZING,
        "norm": NORMS,
        "activation": ACTIVATIONS,
        "arithmetic": ARITHMETIC,
        "shape": SHAPING,
        "sequence": SEQUENCES,
        "attention": ATTENTION,
        "input": PREPROCESSING,
        "custom": CUSTOM,
        "open": OPEN_SIZES,
    }.items()
    for name, case in cases.items()
}
