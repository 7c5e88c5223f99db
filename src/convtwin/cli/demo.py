"""`convtwin demo`."""

from typing import Annotated

import typer

from convtwin.cli.quiet import start_keras_quietly


def demo(
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="Seeds the split, weights and batches.")
    ] = 0,
) -> None:
    """Train a CNN in PyTorch, move it to Keras, and see a hand-written port fail."""
    from convtwin.progress import announce

    announce("Loading TensorFlow and PyTorch...")
    start_keras_quietly()

    from convtwin.demo import run_demo

    run_demo(seed)
