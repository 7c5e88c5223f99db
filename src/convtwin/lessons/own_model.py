"""The feature maps of the user's own model, in either framework."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from convtwin.layouts.errors import ConvtwinError, printable
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node
from convtwin.layouts.graph.trace import Trace
from convtwin.lessons.blocks import Figure
from convtwin.lessons.handout import Handout
from convtwin.lessons.panels import heat

_WINDOWS = (ops.Conv, ops.ConvTranspose, ops.Pool)
_MAPS = 4


def feature_maps(model: Any, example: Any) -> Handout:
    """Draw what each 2-D convolution and pool of a model makes of the example's first sample.

    The example is in the model's own layout, and scaled as the model expects it.
    """
    from convtwin.capture.frameworks import ONE_AT_A_TIME, source_of  # late: for a quick listing

    with ONE_AT_A_TIME:
        source = source_of(model, example)
        lone_image = source.framework == "PyTorch" and source.example[0].shape[:-2] == (3,)
        trace = source.trace([x[None] if lone_image else x[:1] for x in source.example], True)
    figures = [_figure(node, batch[0]) for node, batch in _window_outputs(trace)]
    if not figures:
        raise ConvtwinError(f"{trace.graph.name} has no 2-D convolution or pool to draw.")
    opening = (
        "What each convolution and pool gives, before any norm or activation. Of each, "
        f"the {_MAPS} channels that vary most are drawn. Blue is negative and red positive, unless "
        "the maps are grey, from zero up."
    )
    return Handout(f"Feature maps of {trace.graph.name}", [opening, *figures])


def _window_outputs(trace: Trace) -> Iterator[tuple[Node, np.ndarray]]:
    """With the channels first."""
    for node in trace.graph.nodes:
        if isinstance(node.op, _WINDOWS) and node.output.rank == 4 and node.output.origin:
            origin = node.output.origin
            batch = trace.tensors[origin.key].transpose(origin.order)
            yield node, np.moveaxis(batch, -1, 1) if node.op.channels_last else batch


def _figure(node: Node, maps: np.ndarray) -> Figure:
    liveliest = np.argsort(-maps.std((1, 2), dtype=float), kind="stable")[:_MAPS]
    channels, height, width = maps.shape
    name = printable(node.site.name).replace("`", "'")  # or it would end the Markdown code span
    return Figure(
        f"`{name}` gives {channels} maps of {height}x{width}.",
        [heat(f"Channel {n}", maps[n], maps[liveliest]) for n in liveliest],
    )
