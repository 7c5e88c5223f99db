"""Bring images and labels, in the forms that people save them, into the one that the twins take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convtwin.models.data import Images
from convtwin.models.datasets import DataSet

KEYS = ("x_train", "y_train", "x_test", "y_test")


def train_and_test(data_set: DataSet, saved: Mapping[str, NDArray[Any]]) -> tuple[Images, Images]:
    """Normalised images. A ValueError names the array that does not fit, and what would."""
    names = {name.lower(): name for name in saved}  # X_train is as common as x_train
    if missing := [key for key in KEYS if key not in names]:
        raise ValueError(f"it lacks {', '.join(missing)}, and has {', '.join(saved) or 'nothing'}")

    def numbers(key: str) -> NDArray[Any]:
        array = np.asarray(saved[names[key]])
        if array.dtype.kind not in "buif":
            raise ValueError(f"{key} holds {array.dtype}, not numbers")
        if not array.size:
            raise ValueError(f"{key} is empty")
        return array

    def part(x: str, y: str) -> Images:
        pixels = _zero_to_one(x, _channels_last(x, numbers(x), data_set.shape))
        labels = _class_numbers(y, numbers(y), len(data_set.classes))
        if len(pixels) != len(labels):
            raise ValueError(f"{x} has {len(pixels):,} images, but {y} has {len(labels):,} labels")
        return Images(data_set.normalise(pixels), labels)

    return part("x_train", "y_train"), part("x_test", "y_test")


def _channels_last(key: str, images: NDArray[Any], shape: tuple[int, int, int]) -> NDArray[Any]:
    height, width, channels = shape
    if images.shape[1:] == (channels, height, width):
        return images.transpose(0, 2, 3, 1)
    # A flat row of colour values is left out: nothing tells which layout it had.
    grey = [(height, width), (height * width,)] if channels == 1 else []
    if images.shape[1:] in [shape, *grey]:
        return images.reshape(-1, *shape)
    raise ValueError(
        f"{key} has shape {images.shape}, not (N, {height}, {width}, {channels})"
        f" or (N, {channels}, {height}, {width})"
    )


def _zero_to_one(key: str, images: NDArray[Any]) -> NDArray[Any]:
    low, high = float(images.min()), float(images.max())
    if low >= 0 and high <= 1:
        return images
    if low >= 0 and high <= 255 and (images.dtype.kind != "f" or not (images % 1).any()):
        return np.divide(images, 255, dtype=np.float32)
    raise ValueError(
        f"{key} runs from {low:.4g} to {high:.4g}. Pixels must be whole numbers from 0 to 255,"
        " or fractions from 0 to 1, and not yet normalised"
    )


def _class_numbers(key: str, labels: NDArray[Any], classes: int) -> NDArray[np.int64]:
    if labels.shape[1:] == (classes,):
        if not np.array_equal(labels, np.eye(classes)[labels.argmax(axis=1)]):
            raise ValueError(f"{key} has {classes} columns, but its rows are not one-hot")
        return labels.argmax(axis=1)
    if not labels.ndim or labels.shape[1:] not in [(), (1,)]:
        raise ValueError(f"{key} has shape {labels.shape}, not (N,), (N, 1) or (N, {classes})")
    if (strays := np.setdiff1d(labels, range(classes))).size:
        raise ValueError(f"{key} holds {strays[0]}, but the classes are 0 to {classes - 1}")
    return labels.ravel().astype(np.int64)
