"""The demo: train in PyTorch, move to Keras, then move the usual, wrong way and explain it."""

import keras
import numpy as np
import torch
from rich.console import Console

import convtwin
from convtwin.models.data import small_digits
from convtwin.models.keras_twins import mnist_cnn
from convtwin.models.recipe import Recipe
from convtwin.models.torch_training import predict, train_steps
from convtwin.models.torch_twins import MnistCNN
from convtwin.progress import announce, track
from convtwin.reports.terminal import layer_table

EPOCHS = 6


def run_demo(seed: int) -> None:
    """Run the four steps and print what each one measures."""
    say = Console(highlight=False).print
    train, held_out = small_digits(seed)

    say(f"[bold]1. Train the MNIST CNN in PyTorch[/] on {len(train):,} handwritten digits")
    torch.manual_seed(seed)
    torch_model = MnistCNN()
    recipe = Recipe(EPOCHS, seed=seed)
    first, *_, last = track(
        train_steps(torch_model, train, recipe), "Training", recipe.steps(train)
    )
    torch_logits = predict(torch_model, held_out)
    say(f"The loss fell from {first.loss:.2f} to {last.loss:.2f} in {EPOCHS} epochs.")
    say(
        f"PyTorch accuracy: [green]{held_out.accuracy(torch_logits):.1%}[/]"
        f" on {len(held_out)} held-out digits"
    )

    def show_port(keras_model: keras.Model, label: str, colour: str) -> None:
        logits = keras.ops.convert_to_numpy(keras_model(held_out.nhwc))
        say(
            f"{label} accuracy: [{colour}]{held_out.accuracy(logits):.1%}[/]"
            f" (logits differ from PyTorch's by up to {np.abs(logits - torch_logits).max():.2g})"
        )

    say("\n[bold]2. Move the weights to its Keras twin[/] with convtwin.transfer")
    announce("Pairing and checking the layers...")
    keras_model = mnist_cnn()
    example = torch.from_numpy(held_out.nchw[:8])
    report = convtwin.transfer(torch_model, keras_model, example)
    weighted = {name.rpartition(".")[0] for name, _ in torch_model.named_parameters()}
    say(layer_table([row for row in report.layers if row.a in weighted], report.frameworks))
    show_port(keras_model, "Keras", "green")

    say("\n[bold]3. Move them with the usual script[/], which transposes kernels and matrices")
    naive_model = mnist_cnn()
    transpose_by_hand(torch_model, naive_model)
    show_port(naive_model, "Hand-ported", "red")
    say("Every shape fits and nothing raises.")

    say("\n[bold]4. Ask what went wrong[/] with convtwin.compare")
    say(convtwin.compare(torch_model.eval(), naive_model, example))


def transpose_by_hand(source: MnistCNN, target: keras.Model) -> None:
    """The porting script that most people write first. It forgets the order of the flatten."""
    weights = []
    for tensor in source.state_dict().values():
        if tensor.ndim == 4:
            weights.append(tensor.permute(2, 3, 1, 0).numpy())  # OIHW to HWIO
        elif tensor.ndim == 2:
            weights.append(tensor.T.numpy())
        elif tensor.ndim == 1:  # leaves out BatchNorm's step counter, which Keras lacks
            weights.append(tensor.numpy())
    target.set_weights(weights)
