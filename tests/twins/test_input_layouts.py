"""A PyTorch twin that takes channels-last input, and rearranges it rightly or wrongly.

Both sides must be judged on the same pixels, and a large output error is never rounding.
"""

import pytest
from keras import layers
from torch import nn

import convtwin
from support.torch_models import Net
from support.twin_checks import causes, functional, last, noise

X = last(noise(2, 3, 8, 8)).copy()


def reshaping_twins():
    module = Net(lambda m, x: m.conv(x.reshape(-1, 3, 8, 8)), conv=nn.Conv2d(3, 4, 3)).eval()
    model = functional((3, 8, 8), layers.Conv2D(4, 3))
    kernel, bias = (weight.detach() for weight in module.parameters())
    model.set_weights([kernel.permute(2, 3, 1, 0).numpy(), bias.numpy()])
    return module, model


def test_a_reshape_for_a_transpose_is_a_finding():
    module, model = reshaping_twins()
    assert causes(convtwin.compare(module, model, X)) == ["wrong-axis"]
    with pytest.raises(convtwin.MismatchError):
        convtwin.transfer(module, model, X)


def test_a_permute_before_a_pool_is_right_in_both_orders():
    module = Net(lambda m, x: m.pool(x.permute(0, 3, 1, 2)), pool=nn.MaxPool2d(2)).eval()
    model = functional((3, 8, 8), layers.MaxPooling2D(2))
    assert causes(convtwin.compare(module, model, X)) == []
    assert causes(convtwin.compare(model, module, X)) == []
