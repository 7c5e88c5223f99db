"""`convtwin demo`."""

import click

from convtwin.cli import options
from convtwin.cli.quiet import start_keras_quietly


@click.command(epilog="Example: convtwin demo --seed 1")
@options.seed("Seeds the split, weights and batches.")
def demo(seed: int) -> None:
    """Train a CNN in PyTorch, move it to Keras, and see a hand-written port fail."""
    from convtwin.progress import announce

    announce("Loading TensorFlow and PyTorch...")
    start_keras_quietly()

    from convtwin.demo import run_demo

    run_demo(seed)
