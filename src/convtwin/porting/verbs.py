"""`to_keras`, `to_torch` and `write_source`."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from convtwin.backends.protocols import Source, Written
from convtwin.capture.capture import capture
from convtwin.capture.frameworks import ONE_AT_A_TIME, is_keras, is_torch, source_of
from convtwin.files import writing
from convtwin.layouts.errors import ConvtwinError, UnsupportedError, printable
from convtwin.layouts.graph.arrange import arrange
from convtwin.layouts.graph.boundary import ChannelAxes
from convtwin.layouts.graph.fuse import fused
from convtwin.porting.verify import Verification

if TYPE_CHECKING:
    import keras
    import torch


class Options(NamedTuple):
    dynamic: bool = False
    fuse: bool = False
    verify: bool = True
    channel_axes: ChannelAxes | None = None


def to_keras(
    module: "torch.nn.Module",
    example: Any,
    *,
    dynamic: bool = False,
    fuse: bool = False,
    verify: bool = True,
    channel_axes: ChannelAxes | None = None,
) -> "keras.Model":
    """The module as a trainable Keras model of stock layers, with feature maps channels-last.

    `example` is an input in the module's own layout, or a tuple or dict of them. The batch size
    is free, and with `dynamic` so is the image size. `fuse` gives a faster port for inference
    only. `channel_axes` overrides which inputs and outputs are feature maps: by name, the channel
    axis in the source, or None to keep the axes.
    """
    if is_keras(module):
        raise ConvtwinError("to_keras takes a PyTorch module. For a Keras model, use to_torch.")
    return _announced(port(module, example, Options(dynamic, fuse, verify, channel_axes)))


def to_torch(
    model: "keras.Model",
    example: Any = None,
    *,
    dynamic: bool = False,
    fuse: bool = False,
    verify: bool = True,
    channel_axes: ChannelAxes | None = None,
) -> "torch.nn.Module":
    """The model as a trainable PyTorch module in eval mode, with feature maps channels-first.

    `example` may be left out if the model states its input shape. See `to_keras` for the rest.
    """
    if is_torch(model):
        raise ConvtwinError("to_torch takes a Keras model. For a PyTorch module, use to_keras.")
    return _announced(port(model, example, Options(dynamic, fuse, verify, channel_axes)))


def _announced(written: Written) -> Any:
    for note in written.notes:
        logging.getLogger("convtwin").warning("convtwin: %s", printable(note))
    return written.model


def write_source(
    model: Any,
    folder: str | os.PathLike[str],
    example: Any = None,
    *,
    dynamic: bool = False,
    fuse: bool = False,
    channel_axes: ChannelAxes | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the verified port as `model.py` and its weights, and return the path of `model.py`.

    Its `load()` returns the model, and needs only the target framework.
    """
    folder = Path(folder)
    _refuse_to_replace([folder / "model.py"], overwrite)
    written = port(model, example, Options(dynamic, fuse, True, channel_axes))
    save_source(written, folder, overwrite)
    return folder / "model.py"


def save_source(written: Written, folder: Path, overwrite: bool) -> None:
    with writing(folder) as draft:
        draft.mkdir()
        written.save_weights(draft)
        (draft / "model.py").write_text(written.source, encoding="utf-8")
        _refuse_to_replace([folder / file.name for file in draft.iterdir()], overwrite)


def _refuse_to_replace(paths: list[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise ConvtwinError(f"{path} exists. Pass overwrite=True to replace it.")


def port(model: Any, example: Any, options: Options = Options()) -> Written:  # noqa: B008
    with ONE_AT_A_TIME:
        source = source_of(model, example)
        try:
            return _port(source, options)
        except UnsupportedError:
            if options.dynamic or example is None or not any(source.open_axes):
                raise
        # The model leaves its size open, but the port can be right at the example's size only.
        source.open_axes = [()] * len(source.example)
        return _port(source, options)


def _port(source: Source, options: Options) -> Written:
    captured = capture(source, options.dynamic, options.verify, options.channel_axes)
    if problems := captured.graph.problems:
        raise UnsupportedError(captured.graph.name, problems)
    graph = arrange(captured.graph, source.framework == "PyTorch", options.channel_axes)
    graph = fused(graph) if options.fuse else graph
    if graph.channels_last:
        from convtwin.backends.keras.write import KerasPort, tuned

        graph = tuned(graph) if options.fuse else graph
        with _room_to_recurse(2 * len(graph.nodes)):
            written: Written = KerasPort(graph)
    else:
        from convtwin.backends.torch.write import TorchPort

        written = TorchPort(graph, for_inference=options.fuse)
    if options.verify:
        Verification(captured, graph, written).run()
    return written


@contextmanager
def _room_to_recurse(depth: int) -> Iterator[None]:
    """Keras maps a model's graph by recursion, one call for each layer of depth."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + depth)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
