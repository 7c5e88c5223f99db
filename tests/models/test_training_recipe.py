import numpy as np
import pytest

from convtwin.models.data import Images
from convtwin.models.recipe import Recipe


def numbered(count, image=None):
    """Each image's label is its number."""
    image = np.random.default_rng(0).random((6, 6, 3)) if image is None else image
    return Images(np.stack([image] * count).astype(np.float32), np.arange(count))


def batches(recipe, data):
    return [batch for batch, _ in recipe.schedule(data)]


def order(recipe, data):
    return np.concatenate([batch.labels for batch in batches(recipe, data)]).tolist()


def test_each_epoch_has_every_image_once_in_a_new_order():
    recipe, data = Recipe(2, batch_size=8), numbered(20)
    assert [len(batch) for batch in batches(recipe, data)] == [8, 8, 4] * 2
    assert recipe.steps(data) == 6
    first, second = np.reshape(order(recipe, data), (2, 20)).tolist()
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second


def test_the_seed_alone_decides_the_order():
    data = numbered(20)
    assert order(Recipe(1), data) == order(Recipe(1), data) != order(Recipe(1, seed=1), data)


def test_the_rate_rises_to_its_peak_and_falls_almost_to_zero():
    rates = np.array([rate for _, rate in Recipe(5, 1, peak_rate=2).schedule(numbered(20))])
    assert rates.max() == pytest.approx(2, rel=0.01)
    assert rates.argmax() == 20
    assert (np.diff(rates[:21]) > 0).all() and (np.diff(rates[20:]) < 0).all()
    assert 0 < rates[-1] < 0.02


def test_even_a_single_step_learns():
    ((_, rate),) = Recipe(1).schedule(numbered(3))
    assert rate > 0


def test_some_images_are_flipped_left_to_right():
    data = numbered(64)
    (batch,) = batches(Recipe(1, flip=True), data)
    kept = (batch.nhwc == data.nhwc).all(axis=(1, 2, 3))
    assert 16 < kept.sum() < 48
    np.testing.assert_array_equal(batch.nhwc[~kept], data.nhwc[~kept, :, ::-1])


def test_rotation_stays_within_its_angle_and_keeps_the_background():
    image = np.full((41, 41, 2), -1.0)
    image[19:22, 34:37, 0] = 1  # a dot to the right of the centre, in one channel
    data = numbered(64, image)
    (batch,) = batches(Recipe(1, rotation=10), data)
    ink = batch.nhwc[..., 0] + 1
    rows, columns = np.mgrid[-20:21, -20:21]
    angles = np.degrees(np.arctan2((ink * rows).sum((1, 2)), (ink * columns).sum((1, 2))))
    assert -10.1 < angles.min() < -7 and 7 < angles.max() < 10.1
    np.testing.assert_allclose(batch.nhwc[..., 1], -1)
    assert (data.nhwc == image).all()
