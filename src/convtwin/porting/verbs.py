"""`to_keras`, `to_torch` and `write_source`."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convtwin.backends.protocols import Source, Written
from convtwin.capture.capture import capture
from convtwin.capture.frameworks import ONE_AT_A_TIME, is_keras, is_torch, source_of
from convtwin.layouts.errors import ConvtwinError, UnsupportedError
from convtwin.layouts.graph.arrange import arrange
from convtwin.layouts.graph.boundary import ChannelAxes
from convtwin.porting.verify import Verification

if TYPE_CHECKING:
    import keras
    import torch


def to_keras(
    module: "torch.nn.Module",
    example: Any,
    *,
    dynamic: bool = False,
    verify: bool = True,
    channel_axes: ChannelAxes | None = None,
) -> "keras.Model":
    """The module as a trainable Keras model of stock layers, with feature maps channels-last.

    `example` is an input in the module's own layout, or a tuple or dict of them. The batch size
    is free, and with `dynamic` so is the image size. `channel_axes` overrides which inputs and
    outputs are feature maps: by name, the channel axis in the source, or None to keep the axes.
    """
    if is_keras(module):
        raise ConvtwinError("to_keras takes a PyTorch module. For a Keras model, use to_torch.")
    return port(module, example, dynamic, verify, channel_axes).model


def to_torch(
    model: "keras.Model",
    example: Any = None,
    *,
    dynamic: bool = False,
    verify: bool = True,
    channel_axes: ChannelAxes | None = None,
) -> "torch.nn.Module":
    """The model as a trainable PyTorch module in eval mode, with feature maps channels-first.

    `example` may be left out if the model states its input shape. See `to_keras` for the rest.
    """
    if is_torch(model):
        raise ConvtwinError("to_torch takes a Keras model. For a PyTorch module, use to_keras.")
    return port(model, example, dynamic, verify, channel_axes).model


def write_source(
    model: Any,
    folder: str | os.PathLike[str],
    example: Any = None,
    *,
    dynamic: bool = False,
    channel_axes: ChannelAxes | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the verified port as `model.py` and its weights, and return the path of `model.py`.

    Its `load()` returns the model, and needs only the target framework.
    """
    folder = Path(folder)
    if (folder / "model.py").exists() and not overwrite:
        raise ConvtwinError(f"{folder / 'model.py'} exists. Pass overwrite=True to replace it.")
    written = port(model, example, dynamic, True, channel_axes)
    home = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        with tempfile.TemporaryDirectory(dir=home, prefix=".convtwin-") as name:
            draft = Path(name)
            written.save_weights(draft)
            (draft / "model.py").write_text(written.source, encoding="utf-8")
            taken = [
                folder / file.name for file in draft.iterdir() if (folder / file.name).exists()
            ]
            if taken and not overwrite:
                raise ConvtwinError(f"{taken[0]} exists. Pass overwrite=True to replace it.")
            folder.mkdir(parents=True, exist_ok=True)
            # With model.py last, a folder that has it is complete.
            for file in sorted(draft.iterdir(), key=lambda file: file.suffix == ".py"):
                file.replace(folder / file.name)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError
        raise ConvtwinError(f"Cannot write to {folder}: {error}") from error
    return folder / "model.py"


def port(
    model: Any,
    example: Any,
    dynamic: bool = False,
    verify: bool = True,
    channel_axes: ChannelAxes | None = None,
) -> Written:
    with ONE_AT_A_TIME:
        source = source_of(model, example)
        try:
            return _port(source, dynamic, verify, channel_axes)
        except UnsupportedError:
            if dynamic or example is None or not any(source.open_axes):
                raise
        # The model leaves its size open, but the port can be right at the example's size only.
        source.open_axes = [()] * len(source.example)
        return _port(source, False, verify, channel_axes)


def _port(source: Source, dynamic: bool, verify: bool, channel_axes: ChannelAxes | None) -> Written:
    captured = capture(source, dynamic, keep_tensors=verify)
    if problems := captured.graph.problems:
        raise UnsupportedError(captured.graph.name, problems)
    graph = arrange(captured.graph, source.framework == "PyTorch", channel_axes)
    if graph.channels_last:
        from convtwin.backends.keras.write import KerasPort

        written: Written = KerasPort(graph)
    else:
        from convtwin.backends.torch.write import TorchPort

        written = TorchPort(graph)
    if verify:
        Verification(captured, graph, written).run()
    return written
