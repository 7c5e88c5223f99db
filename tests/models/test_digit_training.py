import numpy as np
import torch

from convtwin.models.data import small_digits
from convtwin.models.recipe import Recipe
from convtwin.models.torch_training import predict, train_steps
from convtwin.models.torch_twins import MnistCNN, MnistMLP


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
        return list(train_steps(model, train, Recipe(3))), held_out.accuracy(
            predict(model, held_out)
        )

    scores, accuracy = run()
    assert scores[-1].loss < scores[0].loss
    assert accuracy > 0.9
    assert run() == (scores, accuracy)


def test_predicting_between_steps_does_not_end_training_mode():
    digits = small_digits()[0][:12]
    model = MnistCNN()
    for _ in train_steps(model, digits, Recipe(1, batch_size=4)):
        predict(model, digits)
    assert model.bn1.num_batches_tracked == 3


def test_the_loss_is_cross_entropy():
    digits = small_digits()[0][:12]
    logits = 30 * torch.randn(12, 10, dtype=torch.float64)
    expected = torch.nn.functional.cross_entropy(logits, torch.from_numpy(digits.labels))
    np.testing.assert_allclose(digits.loss(logits.numpy()), expected.item(), rtol=1e-12)
