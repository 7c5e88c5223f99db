import keras
import numpy as np
import pytest
import torch

from convtwin.models import keras_twins, torch_twins

MNIST_CNN = (torch_twins.MnistCNN, keras_twins.mnist_cnn)
CIFAR10_CNN = (torch_twins.Cifar10CNN, keras_twins.cifar10_cnn)
MNIST_MLP = (torch_twins.MnistMLP, keras_twins.mnist_mlp)
CIFAR10_MLP = (torch_twins.Cifar10MLP, keras_twins.cifar10_mlp)


@pytest.mark.parametrize(
    ("twins", "count"),
    [
        (MNIST_CNN, 421_834),
        (CIFAR10_CNN, 2_122_186),
        (MNIST_MLP, 407_050),
        (CIFAR10_MLP, 1_578_506),
    ],
)
def test_trainable_parameters(twins, count):
    module, model = (build() for build in twins)
    assert sum(p.numel() for p in module.parameters() if p.requires_grad) == count
    assert sum(np.prod(w.shape) for w in model.trainable_weights) == count


def copy_by_hand(module, model, flattened):
    """Uses no converter code, so that the twins stay independent evidence."""
    weights = [t.numpy() for t in module.state_dict().values() if t.ndim]
    first_dense = next(i for i, w in enumerate(weights) if w.ndim == 2)
    matrix = weights[first_dense]
    weights[first_dense] = (
        matrix.reshape(-1, *flattened).transpose(0, 2, 3, 1).reshape(matrix.shape)
    )
    model.set_weights([w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in weights])


@pytest.mark.parametrize(
    ("twins", "image", "flattened"),
    [
        (MNIST_CNN, (1, 28, 28), (64, 7, 7)),
        (CIFAR10_CNN, (3, 32, 32), (64, 8, 8)),
        (MNIST_MLP, (1, 28, 28), (1, 28, 28)),
        (CIFAR10_MLP, (3, 32, 32), (3, 32, 32)),
    ],
)
def test_the_same_weights_give_the_same_logits(twins, image, flattened):
    torch.manual_seed(0)
    module, model = (build() for build in twins)
    for tensor in module.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.05, 0.5)  # a fresh BatchNorm is the identity, and would hide faults
    copy_by_hand(module, model, flattened)

    x = torch.randn(3, *image)
    expected = module.eval()(x).detach().numpy()
    actual = model(x.permute(0, 2, 3, 1).numpy()).numpy()
    assert actual.shape == expected.shape == (3, 10)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def test_the_mnist_twins_have_the_same_training_settings():
    module, model = (build() for build in MNIST_CNN)
    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    for torch_norm, keras_norm in zip([module.bn1, module.bn2], norms, strict=True):
        assert keras_norm.epsilon == torch_norm.eps
        assert keras_norm.momentum == pytest.approx(1 - torch_norm.momentum)
    assert model.layers[-2].rate == module.dropout.p == 0.25
