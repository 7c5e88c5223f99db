"""The training figures of docs/twins.md. Run `python -m benchmarks.training --help`."""

from pathlib import Path

import click
import keras
import numpy as np
import torch

import convtwin
from convtwin.cli.train import train
from convtwin.models import keras_training, torch_training, torch_twins
from convtwin.models.choices import Framework
from convtwin.models.data import Images
from convtwin.models.sources import load
from convtwin.training.settings import Settings

RUNS = [
    *(Settings("mnist", [name], seed=seed) for seed in range(3) for name in ("torch", "keras")),
    *(Settings("mnist", [name], "mlp") for name in ("torch", "keras")),
    Settings("cifar10", ["torch", "keras"]),
]


@click.command()
@click.option("--mnist", type=Path, required=True, help="A torchvision root with MNIST/raw/*.gz.")
@click.option("--cifar10", type=Path, required=True, help="As for convtwin train --data.")
@click.option(
    "--runs", type=Path, required=True, help="Keeps the runs. One that is there is not repeated."
)
def accuracy(mnist: Path, cifar10: Path, runs: Path) -> None:
    """Run `convtwin train` with its defaults, then score each saved model and its port."""
    sources = {"mnist": mnist, "cifar10": cifar10}
    rows = []
    for settings in RUNS:
        framework = "both" if len(settings.frameworks) > 1 else settings.frameworks[0]
        folder = runs / f"{settings.name}-{framework}-{settings.seed}"
        source = sources[settings.data]
        if not folder.exists():
            click.get_current_context().invoke(
                train,
                data=settings.data,
                framework=framework,
                output=folder,
                model=settings.architecture,
                source=source,
                seed=settings.seed,
            )
        _, test = load(settings.data_set, source)
        for name in settings.frameworks:
            logits, ported = _saved_and_ported(settings, name, folder, test)
            same = np.sum(logits.argmax(axis=1) == ported.argmax(axis=1))
            rows.append(
                f"| {settings.title} | {name} | {settings.seed} | {test.accuracy(logits):.2%} "
                f"| {same:,} of {len(test):,} | {np.abs(logits - ported).max():.1e} |"
            )
    print("| Twin | Trained in | Seed | Test accuracy | Port: same class | Largest logit gap |")
    print("|---|---|---|---|---|---|", *rows, sep="\n")


def _saved_and_ported(
    settings: Settings, framework: Framework, folder: Path, test: Images
) -> tuple[np.ndarray, np.ndarray]:
    if framework == "torch":
        module = torch_twins.CLASSIFIERS[settings.name]().eval()
        module.load_state_dict(torch.load(folder / f"{settings.name}.pt"))
        port = convtwin.to_keras(module, torch.from_numpy(test[:2].nchw))
        return torch_training.predict(module, test), keras_training.predict(port, test)
    model = keras.saving.load_model(folder / f"{settings.name}.keras")
    port = convtwin.to_torch(model)
    return keras_training.predict(model, test), torch_training.predict(port, test)


if __name__ == "__main__":
    accuracy()
