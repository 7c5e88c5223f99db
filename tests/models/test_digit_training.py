import numpy as np
import torch

from convtwin.models.data import small_digits
from convtwin.models.torch_training import predict, train_epochs
from convtwin.models.torch_twins import MnistMLP


def test_digits_take_the_form_of_mnist():
    train, held_out = small_digits()
    assert train.nhwc.shape == (1437, 28, 28, 1)
    assert held_out.nchw.shape == (360, 1, 28, 28)
    assert train.nhwc.dtype == np.float32
    assert set(held_out.labels) == set(range(10))


def test_no_held_out_digit_is_trained_on():
    train, held_out = ({image.tobytes() for image in part.nhwc} for part in small_digits())
    assert train.isdisjoint(held_out)


def test_training_learns_and_repeats_with_the_seed():
    train, held_out = small_digits()

    def run():
        torch.manual_seed(0)
        model = MnistMLP()
        return list(train_epochs(model, train, 3)), held_out.accuracy(predict(model, held_out))

    losses, accuracy = run()
    assert losses[-1] < losses[0]
    assert accuracy > 0.9
    assert run() == (losses, accuracy)
