"""The table of PyTorch operations and model forms. Adding an operation is one row."""

import math
import warnings

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn import Sequential as Seq
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint
from torchvision.ops import FrozenBatchNorm2d, SqueezeExcitation, StochasticDepth

from support.torch_models import Net, noise, parameter
from support.torch_parity import Case

LINE, MAP, CUBE, VOLUME, TOKENS = (4, 9), (4, 7, 10), (4, 4, 4), (4, 5, 6, 7), (5, 8)


def line(model, shape=LINE, **options):
    return Case(model, shape, **{"moved": "in out", **options})


def each(*modules):
    """The modules side by side, on one input."""
    return Net(lambda m, x: [part(x) for part in m.parts], parts=nn.ModuleList(modules))


def after_conv(function, **parts):
    return Net(lambda m, x: function(m, m.conv(x)), conv=nn.Conv2d(4, 4, 1), **parts)


def conv(inputs=4, outputs=4, size=3, **options):
    return nn.Conv2d(inputs, outputs, size, **options)


def old_weight_norm(module):
    with warnings.catch_warnings(action="ignore"):  # deprecated, and still in most audio models
        return nn.utils.weight_norm(module)


CONVOLUTIONS = {
    "conv1d": line(each(nn.Conv1d(4, 3, 3, 2, 1), nn.Conv1d(4, 3, 4, padding="valid"))),
    "conv2d": Case(each(conv(stride=2, padding=1), conv(size=(2, 3), bias=False)), MAP),
    "conv3d": Case(nn.Conv3d(4, 3, (2, 3, 1), (1, 2, 2), (1, 1, 0)), VOLUME, layers=("Conv3D",)),
    "conv_equal_sizes": Case(conv(size=3, padding=1), CUBE, layers=("Conv2D",)),
    "conv_same": Case(conv(size=(3, 5), padding="same", dilation=(2, 1)), MAP),
    "conv_stride_with_dilation": Case(conv(stride=(2, 3), dilation=2, padding=2), MAP),
    "conv_groups": Case(conv(4, 6, groups=2, stride=2), MAP),
    "conv_groups_1d": line(nn.Conv1d(4, 6, 3, groups=2, dilation=2)),
    "conv_groups_3d": Case(nn.Conv3d(4, 4, 2, groups=4), VOLUME),
    "depthwise": Case(conv(4, 8, groups=4, stride=2), MAP, layers=("DepthwiseConv2D",)),
    "depthwise_1d": line(nn.Conv1d(4, 8, 3, 2, groups=4), layers=("DepthwiseConv1D",)),
    "depthwise_unequal_strides": Case(conv(4, 8, groups=4, stride=(1, 2)), MAP),
    "depthwise_dilated": Case(
        each(conv(groups=4, dilation=(2, 3), padding=2), conv(groups=4, dilation=2, stride=2)), MAP
    ),
    "separable": Case(Seq(conv(4, 8, groups=4), conv(8, 3, 1)), MAP),
    "causal": line(Seq(nn.ConstantPad1d((4, 0), 0), nn.Conv1d(4, 3, 3, dilation=2))),
    "padding_modes": Case(
        each(*(conv(padding=(2, 1), padding_mode=m) for m in ("reflect", "replicate", "circular"))),
        MAP,
    ),
    "padding_modes_3d": Case(nn.Conv3d(4, 2, 3, padding=1, padding_mode="reflect"), VOLUME),
    "weight_norm": Case(
        each(parametrizations.weight_norm(conv()), old_weight_norm(conv(groups=4))),
        MAP,
        transposes=None,
    ),
    "spectral_norm": Case(
        each(parametrizations.spectral_norm(conv()), nn.utils.spectral_norm(conv(stride=2))),
        MAP,
        transposes=None,
    ),
    "standardised_kernel": Case(
        Net(
            lambda m, x: F.conv2d(
                x,
                F.batch_norm(m.w.reshape(1, 6, -1), None, None, training=True).view_as(m.w),
                groups=2,
            ),
            w=parameter(6, 2, 3, 3),
        ),
        MAP,
        transposes=None,
    ),
    "fixed_kernel": Case(lambda x: F.conv2d(x, torch.arange(36.0).view(4, 1, 3, 3), groups=4), MAP),
    "transposed_1d": line(
        each(nn.ConvTranspose1d(4, 3, 3, 2, 1, 1), nn.ConvTranspose1d(4, 3, 2, 3, 0, 2))
    ),
    "transposed_2d": Case(
        each(
            nn.ConvTranspose2d(4, 3, 4, 2, 1),
            nn.ConvTranspose2d(4, 3, 2, 2),
            nn.ConvTranspose2d(4, 3, (3, 1), (2, 3), (0, 1), (1, 2)),
        ),
        MAP,
    ),
    "transposed_3d": Case(nn.ConvTranspose3d(4, 2, 3, (1, 2, 2), 1), VOLUME),
    "transposed_groups": Case(nn.ConvTranspose2d(4, 6, 3, 2, groups=2), MAP),
    "transposed_dilated": Case(nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2, dilation=2), MAP),
    "transposed_weight_norm": line(
        parametrizations.weight_norm(nn.ConvTranspose1d(4, 3, 4, 2, 1)), transposes=None
    ),
}

POOLS = {
    "max_1d": line(each(nn.MaxPool1d(2), nn.MaxPool1d(3, 2, 1), nn.MaxPool1d(2, ceil_mode=True))),
    "max_2d": Case(
        each(
            nn.MaxPool2d(3, 2, 1),
            nn.MaxPool2d(3, 2, ceil_mode=True),
            nn.MaxPool2d((2, 3), (3, 1), 1, ceil_mode=True),
            nn.MaxPool2d(2, 2, 1, dilation=(2, 3), ceil_mode=True),
        ),
        MAP,
    ),
    "max_3d": Case(each(nn.MaxPool3d(2), nn.MaxPool3d(3, 2, 1, ceil_mode=True)), VOLUME),
    "average_1d": line(each(nn.AvgPool1d(3, 2, 1), nn.AvgPool1d(2, ceil_mode=True))),
    "average_2d": Case(
        each(
            *(
                nn.AvgPool2d(3, 2, 1, ceil, counted)
                for ceil in (False, True)
                for counted in (False, True)
            ),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True, divisor_override=5),
            nn.AvgPool2d((7, 10)),
        ),
        MAP,
    ),
    "average_3d": Case(nn.AvgPool3d(3, 2, 1, True, False), VOLUME),
    "power": Case(nn.LPPool2d(2, 3, 2, ceil_mode=True), MAP),
    "adaptive_1d": line(each(nn.AdaptiveAvgPool1d(4), nn.AdaptiveMaxPool1d(2))),
    "adaptive_2d": Case(
        each(
            *(
                kind(size)
                for kind in (nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)
                for size in (1, (3, 4), (7, 5), (None, 1), (9, 1))
            )
        ),
        MAP,
    ),
    "adaptive_3d": Case(each(nn.AdaptiveAvgPool3d((2, 3, 4)), nn.AdaptiveMaxPool3d(1)), VOLUME),
    "unpool": Case(
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        (4, 6, 8),
        transposes=None,
    ),
}

NORMS = {
    "batch_1d": line(Seq(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)), layers=("BatchNormalization",)),
    "batch_2d": Case(
        each(nn.BatchNorm2d(4, 0.01), nn.BatchNorm2d(4, affine=False), FrozenBatchNorm2d(4)), CUBE
    ),
    "batch_3d": Case(nn.BatchNorm3d(4), VOLUME),
    "batch_untracked": Case(nn.BatchNorm2d(4, track_running_stats=False), MAP),
    "layer": Case(each(nn.LayerNorm(8), nn.LayerNorm((5, 8), bias=False)), TOKENS),
    "layer_over_map": Case(nn.LayerNorm(CUBE), CUBE),
    "layer_over_channels": Case(
        after_conv(
            lambda m, x: m.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), norm=nn.LayerNorm(4)
        ),
        CUBE,
        layers=("LayerNormalization",),
    ),
    "layer_over_space": Case(
        after_conv(lambda m, x: m.norm(x), norm=nn.LayerNorm((7, 10))), MAP, transposes=None
    ),
    "group": Case(each(nn.GroupNorm(2, 4), nn.GroupNorm(1, 4, affine=False)), MAP),
    "group_on_vectors": Case(nn.GroupNorm(2, 8), (8,)),
    "instance": Case(
        each(nn.InstanceNorm2d(4), nn.InstanceNorm2d(4, affine=True, track_running_stats=True)), MAP
    ),
    "instance_1d": line(Seq(nn.Conv1d(4, 4, 3, bias=False), nn.InstanceNorm1d(4, affine=True))),
    "instance_3d": Case(nn.InstanceNorm3d(4, affine=True), VOLUME),
    "rms": Case(each(nn.RMSNorm(8), nn.RMSNorm((5, 8), 0.1, elementwise_affine=False)), TOKENS),
    "local_response": Case(each(nn.LocalResponseNorm(3, 0.5), nn.LocalResponseNorm(2, 1)), MAP),
    "unit_length": Case(
        lambda x: (F.normalize(x), F.normalize(x, 1, 2), F.cosine_similarity(x, x + 1)[:, None]),
        MAP,
    ),
    "dropout": Case(
        Seq(nn.Dropout(0.1), nn.Dropout2d(0.2), nn.AlphaDropout(0.3), StochasticDepth(0.4, "row")),
        MAP,
        layers=("Dropout", "SpatialDropout2D", "AlphaDropout"),
    ),
    "dropout_1d": line(Seq(nn.Conv1d(4, 4, 1), nn.Dropout1d()), layers=("SpatialDropout1D",)),
    "dropout_3d": Case(nn.Dropout3d(), VOLUME, layers=("SpatialDropout3D",)),
}

_STOCK = """
    ReLU ReLU6 LeakyReLU ELU CELU SELU GELU SiLU Mish Sigmoid Tanh Hardsigmoid Hardswish Hardtanh
    Hardshrink Softshrink Tanhshrink Softplus Softsign LogSigmoid RReLU Softmax2d Identity
"""
_UNARY = """
    abs neg sign square exp expm1 erf erfc sin cos tan atan sinh cosh floor ceil round trunc
    frac exp2 nan_to_num
"""
_ON_FRACTIONS = "sqrt rsqrt reciprocal log log2 log10 log1p asin acos atanh logit"


def named(names, *operands):
    return [getattr(torch, name)(*operands) for name in names.split()]


ARITHMETIC = {
    "activations": Case(
        each(nn.Sequential(), *(getattr(nn, name)() for name in _STOCK.split())), MAP
    ),
    "activation_options": Case(
        each(
            *(nn.LeakyReLU(0.2), nn.LeakyReLU(-0.2), nn.ELU(0.5), nn.CELU(2.0), nn.GELU("tanh")),
            *(nn.Hardtanh(-0.5, 2), nn.Softplus(2, 1), nn.Threshold(0.1, -3), nn.GLU(1)),
            *(nn.Softmax(1), nn.Softmax(-1), nn.LogSoftmax(2), nn.Softmin(1), nn.Hardshrink(1)),
        ),
        CUBE,
    ),
    "prelu": Case(each(nn.PReLU(), nn.PReLU(4)), CUBE, layers=("PReLU",)),
    "prelu_on_vectors": Case(nn.PReLU(8), (8,), layers=("PReLU",)),
    "functions": Case(lambda x: named(_UNARY, x) + named(_ON_FRACTIONS, x.sigmoid()), MAP),
    "binary": Case(
        lambda x, y: named(
            "add sub mul div maximum minimum max remainder fmod atan2 hypot logaddexp", x, y
        ),
        [MAP, (4, 1, 10)],
    ),
    "operators": Case(
        lambda x: (
            1 - x,
            2 / x,
            2**x,
            x**3,
            -x,
            x // 0.3,
            x % 0.7,
            (-x) ** 2,
            x.add(x, alpha=2),
            x.div(0.3, rounding_mode="trunc"),
        ),
        MAP,
    ),
    "masks": Case(
        lambda x: (
            torch.where((x > 0) & ~(x >= 1) | (x == 0), x, 0.5),
            x.masked_fill((x < 0) ^ (x < -1), -2),
            x * (x > x.mean(1, keepdim=True)),
            (x > 0).float(),
            x.clamp(-1, 0.5) + x.clamp(min=0.1) + x.clamp(max=x.flip(1)),
            torch.where(x.isnan() | x.isinf() | ~x.isfinite(), 0, x).tril(1),
        ),
        MAP,
    ),
    "reductions": Case(
        lambda x: [
            *(getattr(x, name)((2, 3)) for name in ("mean", "sum", "amax", "amin", "var", "std")),
            *(x.mean(1, keepdim=True), x.prod(3, True), x.logsumexp(2, True), x.cumsum(2)),
            *(*x.max(1, keepdim=True), x.argmin(2, True), x.norm(dim=1, keepdim=True)),
            *(x.var(1, False, True), (x > 0).sum((1, 2)), (x > 2).any(1, True)),
        ],
        CUBE,
    ),
    "over_the_batch": Case(lambda x: (x - x.mean(0), x / x.abs().max(), x - x.mean()), MAP),
    "free_parameters": Case(
        after_conv(
            lambda m, x: x * m.scale[:, None, None] + m.position + m.gain.exp() * m.offset,
            scale=parameter(4),
            position=parameter(1, *CUBE),
            gain=parameter(),
            offset=noise(4, 1),
        ),
        CUBE,
    ),
    "constants": Case(
        lambda x: (
            (x - torch.tensor([1.0, 2, 3, 4]).view(1, 4, 1, 1)) * torch.linspace(0, 1, 10)
            + torch.eye(7, 10)
        ),
        MAP,
    ),
    "linear": Case(Seq(nn.Linear(8, 6), nn.Linear(6, 3, bias=False)), TOKENS, layers=("Dense",)),
    "bilinear": Case(nn.Bilinear(5, 6, 3), [(5,), (6,)]),
    "products": Case(
        Net(
            lambda m, x: (
                x @ m.w,
                x @ x.transpose(1, 2),
                torch.einsum("btd,bsd->bst", x, x.sin()),
                m.left @ x,
                x @ m.vector,
                torch.tensordot(x, m.cube, 2),
                torch.cdist(x, x + 1),
                F.pairwise_distance(x, x.cos()),
            ),
            w=parameter(8, 3),
            left=parameter(2, 5),
            vector=parameter(8),
            cube=parameter(5, 8, 2),
        ),
        TOKENS,
        transposes=None,
    ),
    "gram_matrix": Case(
        after_conv(lambda m, x: x.flatten(2) @ x.flatten(2).mT), MAP, transposes=None
    ),
}


def _resized(*options):
    return lambda x: [F.interpolate(x, **option) for option in options]


def _resizings(size, *modes):
    amounts = ({"size": size}, {"scale_factor": 2}, {"scale_factor": 1.5}, {"scale_factor": 0.5})
    return _resized(*({**amount, **mode} for amount in amounts for mode in modes))


def _modes(*smooth):
    plain = [{"mode": mode} for mode in ("nearest", "nearest-exact", "area", *smooth)]
    return [*plain, *({"mode": mode, "align_corners": True} for mode in smooth)]


def _shuffle_channels(x, groups=2):
    n, c, h, w = x.shape
    return x.view(n, groups, c // groups, h, w).transpose(1, 2).reshape(n, c, h, w)


def _written(x):
    y = x * 2
    y[:, 1] = 0
    y[:, 2:, ::2] += x[:, :2, ::2]
    y[..., 1:3, -1].mul_(3)
    y.permute(0, 3, 2, 1)[:, 0].relu_()
    y[:, [0, 3]] = x[:, 1:3] - y[:, 1:3]
    y[y > 2] = 2
    return y


def _written_to_zeros(x):
    y = torch.zeros(x.shape[0], 6, *x.shape[2:])
    view = y[:, :2]
    y[:, 1:5] = x
    return y, view + 1


def _read_after_write(x):
    y = x + 1
    before, alias = y * 2, y.view(len(y), -1)
    F.relu(y, inplace=True)
    y -= 0.5
    return before, alias.view_as(y), y


SHAPING = {
    "resize_1d": line(_resizings(5, *_modes("linear"))),
    "resize_2d": Case(_resizings((9, 4), *_modes("bilinear", "bicubic")), MAP),
    "resize_3d": Case(_resizings((3, 8, 7), *_modes("trilinear")), VOLUME),
    "resize_antialias": Case(
        _resizings((9, 4), *({"mode": m, "antialias": True} for m in ("bilinear", "bicubic"))), MAP
    ),
    "pixel_shuffle": Case(each(nn.PixelShuffle(2), nn.PixelUnshuffle(2)), (8, 4, 6)),
    "channel_shuffle": Case(
        each(nn.ChannelShuffle(2), Net(lambda _, x: _shuffle_channels(x))), CUBE, transposes=None
    ),
    "pad": Case(
        lambda x: [
            *(F.pad(x, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")),
            *(F.pad(x, (1, -2, -1, 2)), F.pad(x, (0, 0, 1, 0, 2, 1), value=1.5)),
        ],
        MAP,
    ),
    "slices": Case(
        lambda x: (
            *(x[:, 1:3, ::2, -4:], x[..., 1:-1], x[:, :, None, 2], x[:, [2, 0]], x.flip(1, 3)),
            *(x.narrow(2, 1, 3), x[:, 1, 2], x.index_select(3, torch.tensor([3, 3, 0]))),
        ),
        MAP,
    ),
    "split_and_join": Case(
        lambda x: (
            *(torch.cat(x.chunk(2, 1)[::-1], 1), torch.cat(x.split([3, 4], 2)[::-1], 2)),
            *(torch.stack(x.unbind(1)[::-1], 1), torch.stack([x, -x], 2)),
        ),
        MAP,
    ),
    "roll_and_repeat": Case(
        lambda x: (x.roll((1, -2), (1, 3)), x.repeat(1, 2, 1, 3), x.repeat_interleave(2, 1)), CUBE
    ),
    "permute": Case(
        after_conv(lambda m, x: x + x.transpose(2, 3) + x.rot90(1, (2, 3))), CUBE, transposes=None
    ),
    "patches": Case(
        lambda x: (F.unfold(x, 3, padding=1, stride=2), x.unfold(2, 3, 2).sum(-1)),
        MAP,
        transposes=None,
    ),
    "fold": Case(
        lambda x: F.fold(F.unfold(x, 3, padding=1, stride=2), (7, 10), 3, padding=1, stride=2),
        MAP,
        transposes=None,
    ),
    "gather": Case(
        lambda x: (
            x.gather(1, x.argmax(1, True)),
            x.take_along_dim(x.argmin(2, True), 2),
            x[torch.arange(len(x)), x[..., 0].argmax(1)],
            F.one_hot(x.argmax(2), 8),
        ),
        TOKENS,
        transposes=None,
    ),
    "embedding": Case(
        Net(lambda m, x: m.table((x.abs() * 2).long().clamp(max=5)), table=nn.Embedding(6, 3)), (5,)
    ),
    "grid_sample": Case(
        lambda x, t: F.grid_sample(
            x, F.affine_grid(t.view(-1, 2, 3), x.shape, False), align_corners=False
        ),
        [MAP, (6,)],
        transposes=None,
    ),
    "in_place_through_views": Case(_written, MAP, transposes=None),
    "in_place_into_zeros": Case(_written_to_zeros, MAP),
    "in_place_aliases": Case(_read_after_write, MAP, transposes=None),
    "flipped_copies_in_the_batch": Case(
        Net(lambda m, x: sum(m.conv(torch.cat([x, x.flip(3)])).chunk(2)), conv=conv()), MAP
    ),
}


def _flat(*tail):
    return Seq(conv(4, 3), nn.Flatten(), *tail)


FLATTENS = {
    "flatten": Case(_flat(nn.Linear(120, 5)), MAP),
    "flatten_equal_sizes": Case(Seq(conv(size=1), nn.Flatten(), nn.Linear(64, 64)), CUBE),
    "flatten_1d": Case(Seq(nn.Conv1d(4, 3, 3), nn.Flatten(), nn.Linear(21, 5)), LINE, moved="in"),
    "flatten_3d": Case(Seq(nn.Conv3d(4, 2, 4), nn.Flatten(), nn.Linear(48, 5)), VOLUME),
    "flatten_through_layers": Case(
        _flat(
            nn.Dropout(), nn.BatchNorm1d(120), nn.PReLU(120), nn.LayerNorm(120), nn.Linear(120, 5)
        ),
        MAP,
    ),
    "flatten_through_concat": Case(
        Net(
            lambda m, x, v: m.dense(torch.cat([v, m.flat(x), x.flatten(1)], 1)),
            flat=_flat(),
            dense=nn.Linear(403, 2),
        ),
        [MAP, (3,)],
    ),
    "flatten_to_two_heads": Case(_flat(each(nn.Linear(120, 2), nn.Linear(120, 3))), MAP),
    "flatten_as_output": Case(_flat(), MAP, transposes=1),
    "dense_then_reshape": Case(
        Seq(
            nn.Linear(5, 24),
            nn.BatchNorm1d(24),
            nn.ReLU(),
            nn.Unflatten(1, (4, 2, 3)),
            conv(size=2),
        ),
        (5,),
    ),
    "autoencoder": Case(
        _flat(nn.Linear(120, 24), nn.Unflatten(1, (4, 2, 3)), nn.ConvTranspose2d(4, 2, 2)), MAP
    ),
}


def _attend(m, x):
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)
    return m.attention(x, x, x, attn_mask=causal, key_padding_mask=(x[..., 0] > 1) & causal[0])


def _tokens(m, x):
    x = torch.cat([m.token.expand(len(x), -1, -1), x.flatten(2).transpose(1, 2)], 1)
    return m.encoder(x + m.position)[:, 0]


def _heads(x):
    return x.unflatten(2, (2, 4)).transpose(1, 2)


def _over_columns(m, x):
    return m.rnn(x.permute(3, 0, 1, 2).flatten(2))[0].transpose(0, 1)


def _stepped(m, x):
    state = hidden = None
    for step in x.unbind(1)[:3]:
        state, hidden = m.lstm(step, state), m.gru(step, hidden)
    return *state, hidden


def _rnn(layer):
    def function(m, x):
        y, last = m.rnn(x)
        return y, *(s.transpose(0, 1) for s in (last if isinstance(last, tuple) else [last]))

    return Case(Net(function, rnn=layer), TOKENS, transposes=None)


SEQUENCES = {
    "attention": Case(
        Net(_attend, attention=nn.MultiheadAttention(8, 2, batch_first=True)),
        TOKENS,
        transposes=None,
    ),
    "cross_attention": Case(
        Net(
            lambda m, x, y: m.attention(*(t.transpose(0, 1) for t in (x, y, y)))[0].transpose(0, 1),
            attention=nn.MultiheadAttention(
                8, 2, kdim=6, vdim=6, add_bias_kv=True, add_zero_attn=True
            ),
        ),
        [TOKENS, (3, 6)],
        transposes=None,
    ),
    "scaled_dot_product": Case(
        lambda x: (
            F.scaled_dot_product_attention(*map(_heads, (x, x.sin(), -x)), is_causal=True)
            .transpose(1, 2)
            .flatten(2)
        ),
        TOKENS,
        transposes=None,
    ),
    "vision_transformer": Case(
        after_conv(
            _tokens,
            token=parameter(1, 1, 4),
            position=parameter(1, 17, 4),
            encoder=nn.TransformerEncoderLayer(4, 2, 6, batch_first=True),
        ),
        CUBE,
        transposes=None,
    ),
    "transformer": Case(
        Net(
            lambda m, x: m.model(
                x, x[:, :3], src_key_padding_mask=(x[..., 0] > 1) & (torch.arange(5) > 0)
            ),
            model=nn.Transformer(8, 2, 1, 1, 8, batch_first=True),
        ),
        TOKENS,
        transposes=None,
    ),
    "lstm": _rnn(nn.LSTM(8, 3, 2, batch_first=True, bidirectional=True, dropout=0.1)),
    "gru": _rnn(nn.GRU(8, 3, batch_first=True, bidirectional=True)),
    "simple_rnn": _rnn(nn.RNN(8, 3, nonlinearity="relu", bias=False, batch_first=True)),
    "lstm_after_conv": Case(after_conv(_over_columns, rnn=nn.LSTM(16, 3)), CUBE, transposes=None),
    "learned_initial_state": Case(
        Net(
            lambda m, x: m.rnn(x, m.h.repeat(1, len(x), 1))[0],
            rnn=nn.GRU(8, 3, batch_first=True),
            h=parameter(1, 1, 3),
        ),
        TOKENS,
    ),
    "cells": Case(Net(_stepped, lstm=nn.LSTMCell(8, 3), gru=nn.GRUCell(8, 3)), TOKENS),
}


def _partly_frozen():
    model = Seq(conv(size=1), conv(size=1), nn.BatchNorm2d(4), conv(size=1), nn.GroupNorm(2, 4))
    for weight in (*model[0].parameters(), model[1].bias, model[2].weight, model[3].weight):
        weight.requires_grad_(False)
    return model


class _Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        return gradient * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


def _partly_without_gradient(m, x):
    with torch.no_grad():
        gate = x.sigmoid()
    return x * gate


def _filled(x):
    y = x.new_empty(x.shape)
    y[:, :1], y[:, 1:] = x[:, 3:], x[:, :3].type(x.type())
    return y


def _channel_attention(m, x):
    gate = m.conv(x.mean((2, 3), keepdim=True).squeeze(-1).mT).mT.unsqueeze(-1)
    return x * gate.sigmoid().expand_as(x)


def _shifted(x):
    y = torch.zeros_like(x)
    y[:, :1, :-1], y[:, 1:2, 1:], y[:, 2:] = x[:, :1, 1:], x[:, 1:2, :-1], x[:, 2:]
    return y.index_fill(3, torch.tensor([1]), 2.0)


FORMS = {
    "channel_attention": Case(Net(_channel_attention, conv=nn.Conv1d(1, 1, 3, padding=1)), CUBE),
    "shifted_channels": Case(_shifted, MAP),
    "autograd_function": Case(after_conv(lambda m, x: _Swish.apply(x)), MAP),
    "no_grad": Case(after_conv(_partly_without_gradient), MAP),
    "checkpoint": Case(after_conv(lambda m, x: checkpoint(m.conv, x, use_reentrant=False)), MAP),
    "filled_in_parts": Case(_filled, MAP),
    "unused_input": Case(lambda x, y: x.tanh(), [MAP, (3,)]),
    "shared_layers": Case(
        Net(
            lambda m, x, y: m.tower(x) - m.tower(y),
            tower=Seq(conv(), nn.BatchNorm2d(4), nn.PReLU(4)),
        ),
        [MAP, MAP],
    ),
    "shared_across_sizes": Case(
        Net(lambda m, x: (m.conv(x), m.conv(x[..., 1:])), conv=conv(stride=2, padding=1)), MAP
    ),
    "tied_weights": Case(
        after_conv(lambda m, x: F.conv_transpose2d(x.tanh(), m.conv.weight)), MAP, transposes=None
    ),
    "partly_frozen": Case(_partly_frozen(), MAP),
    "squeeze_excite": Case(SqueezeExcitation(4, 2), CUBE),
    "detached_branch": Case(after_conv(lambda m, x: x * x.detach()), MAP),
    "squeezed_batch": Case(
        Net(lambda m, x: m.dense(F.adaptive_avg_pool2d(x, 1).squeeze()), dense=nn.Linear(4, 2)), MAP
    ),
}


def _u_net(m, x):
    skip = m.down(x)
    up = m.up(F.max_pool2d(skip, 2))
    rows, columns = (skip.shape[axis] - up.shape[axis] for axis in (2, 3))
    up = F.pad(up, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
    return m.out(torch.cat([skip, up], 1))


def _pad_same(x, size=3, stride=2):
    rows, columns = (max((math.ceil(n / stride) - 1) * stride + size - n, 0) for n in x.shape[2:])
    return F.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])


def _padded_to_multiple(mode):
    def function(m, x):
        rows, columns = x.shape[2:]
        y = m.conv(F.pad(x, (0, -columns % 4, 0, -rows % 4), mode))
        return F.interpolate(y, scale_factor=4)[..., :rows, :columns]

    return function


def _centre(x, rows, columns):
    top, left = (x.shape[2] - rows) // 2, (x.shape[3] - columns) // 2
    return x[..., top : top + rows, left : left + columns]


def _grid(*sizes):
    return torch.stack(torch.meshgrid(*map(torch.arange, sizes), indexing="ij"))


def _like(x, y, **options):
    return F.interpolate(y, x.shape[2:], **options)


def dynamic(model, **options):
    return Case(model, (4, 8, 12), other_sizes=((4, 13, 6),), **options)


DYNAMIC = {
    "dynamic_classifier": dynamic(
        Seq(conv(stride=2, padding=1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))
    ),
    "dynamic_pools": dynamic(
        each(
            *(nn.MaxPool2d(3, 2, ceil_mode=True), nn.MaxPool2d(2, 2, 1, ceil_mode=True)),
            *(nn.AvgPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(2, ceil_mode=True)),
        )
    ),
    "dynamic_global_pool": dynamic(
        lambda x: (
            F.avg_pool2d(x, x.shape[2:]),
            x.flatten(2).mean(2),
            x.std((2, 3)),
            x.sum((2, 3)) / (x.shape[2] * x.shape[3]),
        )
    ),
    "dynamic_adaptive_pool": dynamic(
        each(nn.AdaptiveAvgPool2d(3), nn.AdaptiveMaxPool2d((2, 3))), transposes=None
    ),
    "dynamic_u_net": dynamic(
        Net(_u_net, down=conv(padding=1), up=nn.ConvTranspose2d(4, 2, 2, 2), out=conv(6, 2, 1))
    ),
    "dynamic_same_padding": dynamic(Net(lambda m, x: m.conv(_pad_same(x)), conv=conv(stride=2))),
    "dynamic_channel_shuffle": dynamic(after_conv(lambda m, x: _shuffle_channels(x)), transposes=1),
    "dynamic_pixel_shuffle": dynamic(Seq(conv(4, 8), nn.PixelShuffle(2))),
    "dynamic_upsampling": dynamic(
        _resized(
            {"scale_factor": 2},
            {"scale_factor": 2, "mode": "bilinear"},
            {"size": 5, "mode": "bilinear"},
        )
    ),
    "dynamic_aligned_upsampling": dynamic(nn.UpsamplingBilinear2d(scale_factor=2), transposes=None),
    "dynamic_resize_to_input": dynamic(
        lambda x: [
            _like(x, x[..., ::3, ::2], mode=mode) for mode in ("bilinear", "nearest", "bicubic")
        ],
        transposes=None,
    ),
    "dynamic_odd_scales": dynamic(
        _resized({"scale_factor": 1.5}, {"scale_factor": 0.5, "mode": "bilinear"})
    ),
    "dynamic_pad_to_multiple": dynamic(
        each(
            *(
                Net(_padded_to_multiple(m), conv=conv(size=4, stride=4))
                for m in ("constant", "reflect", "replicate")
            )
        )
    ),
    "dynamic_centre_crop": dynamic(
        lambda x: x + _centre(F.interpolate(x, scale_factor=2), *x.shape[2:])
    ),
    "dynamic_coordinates": dynamic(
        lambda x: x * torch.linspace(-1, 1, x.shape[3]) + torch.arange(x.shape[2])[:, None]
    ),
    "dynamic_grid": dynamic(lambda x: x[:, :2] + _grid(*x.shape[2:]), transposes=None),
    "dynamic_last_cell": dynamic(
        Net(lambda self, x: self.head(self.conv(x)[:, :, 0, -1]), conv=conv(), head=nn.Linear(4, 2))
    ),
    "dynamic_last_cells": dynamic(
        Net(lambda self, x: self.head(x[:, :, :2, -3:].flatten(1)), head=nn.Linear(24, 2))
    ),
    "dynamic_norms": dynamic(each(nn.GroupNorm(2, 4), nn.InstanceNorm2d(4), nn.PReLU(4))),
    "dynamic_padding": dynamic(
        each(nn.ReflectionPad2d(2), nn.ReplicationPad2d(1), nn.CircularPad2d(1))
    ),
    "dynamic_crop": dynamic(
        lambda x: x[..., 1 : x.shape[2] - 1, :-2] + torch.ones_like(x)[..., 2:, 2:]
    ),
    "dynamic_self_attention": dynamic(
        after_conv(
            lambda m, x: (x.flatten(2) @ (x.flatten(2).mT @ x.flatten(2)).softmax(1)).view_as(x)
        ),
        transposes=None,
    ),
    "dynamic_positions": Case(
        Net(lambda m, x: x + m.table[:, : x.shape[1]], table=noise(1, 200, 8)),
        TOKENS,
        other_sizes=((9, 8),),
    ),
    "dynamic_sequence": Case(
        Net(
            lambda m, x: m.rnn(m.conv(x).transpose(1, 2))[0][:, -1],
            conv=nn.Conv1d(4, 4, 3),
            rnn=nn.GRU(4, 3, batch_first=True),
        ),
        LINE,
        moved="in",
        other_sizes=((4, 14),),
    ),
}

CASES = CONVOLUTIONS | POOLS | NORMS | ARITHMETIC | SHAPING | FLATTENS | SEQUENCES | FORMS | DYNAMIC
