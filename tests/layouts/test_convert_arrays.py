import subprocess
import sys
import threading
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from hypothesis import given
from hypothesis import strategies as st

from convtwin.layouts import LayoutError, convert, tiling

LAYOUTS = ["NCL", "NCW", "CL", "CHW", "NCHW", "CDHW", "NCDHW", "OI", "OIL", "OIHW", "OIDHW"]
KINDS = [
    (np.array, np.ndarray),
    (torch.tensor, torch.Tensor),
    (lambda x: torch.nn.Parameter(torch.tensor(x)), torch.Tensor),
    (tf.constant, tf.Tensor),
    (tf.Variable, tf.Tensor),
    (lambda x: keras.Variable(x, dtype=x.dtype.name), tf.Tensor),
]


def numbered(*shape, dtype="float32"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


@given(st.data(), st.sampled_from(LAYOUTS), st.sampled_from(KINDS))
def test_each_letter_keeps_its_axis_and_the_kind_is_kept(data, letters, kind):
    source, target = ("".join(data.draw(st.permutations(letters))) for _ in range(2))
    shape = [data.draw(st.integers(1, 4)) for _ in letters]
    x = numbered(*shape, dtype=data.draw(st.sampled_from(["float16", "float32", "float64"])))
    make, result_type = kind
    y = convert(make(x), source, target)
    assert isinstance(y, result_type)
    values = y if result_type is np.ndarray else (y.detach() if torch.is_tensor(y) else y).numpy()
    assert values.flags.c_contiguous
    np.testing.assert_array_equal(values, np.einsum(f"{source}->{target}", x), strict=True)


def test_length_and_width_are_one_axis():
    np.testing.assert_array_equal(convert(numbered(2, 3, 4), "NWC", "NCL"), numbered(2, 3, 4).mT)


@pytest.mark.parametrize("target", ["CHW", "HWC"])
@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
def test_the_result_is_a_copy_even_when_nothing_moves(zeros, target):
    x = zeros((1, 2, 3))
    convert(x, "CHW", target)[...] = 1
    assert x.sum() == 0


def test_gradients_flow():
    weights = numbered(3, 4, 2)
    x = torch.zeros(2, 3, 4, requires_grad=True)
    (convert(x, "CHW", "HWC") * torch.tensor(weights)).sum().backward()
    variable = keras.Variable(np.zeros((2, 3, 4), "float32"))
    with tf.GradientTape() as tape:
        loss = convert(variable, "CHW", "HWC") * weights
    for gradient in (x.grad, tape.gradient(loss, variable.value)):
        np.testing.assert_array_equal(gradient.numpy(), weights.transpose(2, 0, 1))


def test_device_and_mask_are_kept():
    assert convert(torch.zeros(2, 3, device="meta"), "CL", "LC").is_meta
    assert convert(np.ma.masked_equal(numbered(2, 3), 1), "CL", "LC").mask[1, 0]


def test_symbolic_tensors_keep_their_open_sizes():
    assert convert(keras.Input((None, 5, 3)), "NHWC", "NCHW").shape == (None, 3, None, 5)


@pytest.mark.parametrize(
    ("source", "target", "reason"),
    [
        ("nhwc", "nchw", "in capitals"),
        ("NHWC", "NCXY", "'NCXY' is not a layout"),
        ("NHHC", "NCHH", "not a layout"),
        ("NHWC", None, "not a layout"),
        ("NHWC", "OIHW", "same axes"),
        ("NHWC", "CHW", "same axes"),
        ("HWC", "CHW", "HWC has 3 axes, not 4"),
    ],
)
def test_errors_show_the_shape_and_the_layout(source, target, reason):
    with pytest.raises(LayoutError, match=rf"\(2, 3, 4, 5\) from '{source}'.*{reason}"):
        convert(numbered(2, 3, 4, 5), source, target)


def test_a_list_is_refused():
    with pytest.raises(LayoutError, match="not list"):
        convert([[1]], "CL", "LC")


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((1201, 1003), (1, 0)),
        ((1031, 1024), (1, 0)),
        ((3, 3, 301, 512), (3, 2, 0, 1)),
        ((601, 503, 1, 1), (2, 3, 1, 0)),
        ((401, 307, 3, 3), (2, 3, 1, 0)),
        ((9, 3, 201, 203), (0, 2, 3, 1)),
        ((9, 201, 203, 3), (0, 3, 1, 2)),
        ((1, 1_100_001), (1, 0)),
    ],
)
def test_large_arrays_are_copied_exactly_in_tiles(shape, order):
    x = numbered(*shape, dtype="int32")
    for view in (x, np.flip(x), np.asfortranarray(x), np.broadcast_to(x[:1, :1], shape)):
        y = tiling.transposed_copy(view, order)
        assert y.flags.c_contiguous
        assert not np.shares_memory(x, y)
        assert np.array_equal(y, view.transpose(order))


@given(st.data(), st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_any_view_is_copied_exactly_by_every_route(data, shape):
    dtype = data.draw(st.sampled_from(["u1", "f2", ">f4", "c16", "S3"]))
    steps = tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 2, -1]))) for _ in shape)
    x = numbered(*shape, dtype=dtype)[steps]
    order = data.draw(st.permutations(range(x.ndim)))
    limits = {
        "_TILE_BYTES": data.draw(st.integers(32, 400)),
        "_LARGE_BYTES": data.draw(st.sampled_from([0, 2**22])),
        "_ROUND_STRIDE_BYTES": data.draw(st.sampled_from([1, 512])),
        "_FEW_ROWS": 1,
        "_QUICK_BYTES": 1,
    }
    with mock.patch.multiple(tiling, **limits):
        y = tiling.transposed_copy(x, order)
    assert y.flags.c_contiguous
    assert y.flags.owndata
    np.testing.assert_array_equal(y, x.transpose(order), strict=True)


def test_a_failure_on_the_second_thread_is_raised(monkeypatch):
    caller, started = threading.get_ident(), threading.Event()

    def copy(*_):
        if threading.get_ident() != caller:
            started.set()
            raise MemoryError
        started.wait()

    monkeypatch.setattr(tiling, "_copy", copy)
    with pytest.raises(MemoryError):
        convert(np.zeros((1024, 1024)), "OI", "IO")


def test_one_thread_will_do(monkeypatch):
    monkeypatch.setattr(tiling._thread, "start_new_thread", mock.Mock(side_effect=RuntimeError))
    x = numbered(1024, 1025)
    np.testing.assert_array_equal(convert(x, "OI", "IO"), x.T)


def test_numpy_users_load_no_framework_and_no_scipy():
    script = (
        "import sys, numpy; from convtwin import layouts;"
        "layouts.conv_to_keras(numpy.zeros((1, 1, 1)));"
        "print(*{'torch', 'keras', 'tensorflow', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
