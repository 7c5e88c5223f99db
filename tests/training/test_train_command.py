import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from matplotlib.figure import Figure
from PIL import Image

import convtwin
from convtwin.cli.commands import app
from convtwin.models import keras_training, torch_training
from convtwin.models.datasets import CIFAR10
from convtwin.models.sources import load
from convtwin.models.torch_twins import Cifar10CNN
from convtwin.training import figures


def write_colours(path, shape):
    """Noise whose brightness tells the class."""
    random = np.random.default_rng(0)
    labels = np.arange(60) % 3
    images = random.integers(80, size=(60, *shape)) + 80 * labels.reshape(-1, 1, 1, 1)
    np.savez(path, x_train=images[:40], y_train=labels[:40], x_test=images[40:], y_test=labels[40:])
    return path


def train(*arguments):
    return CliRunner().invoke(app, ["train", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_colours(tmp_path_factory.mktemp("data") / "photos.npz", (32, 32, 3))


@pytest.fixture(scope="module")
def both(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "new" / "run"
    options = ["--epochs", 2, "--batch-size", 16, "--seed", 3, "--augment"]
    result = train("cifar10", "--framework", "both", "--data", photos, "-o", folder, *options)
    assert result.exit_code == 0, result.output
    return folder, json.loads((folder / "history.json").read_text()), result.stdout


def test_it_writes_models_history_and_pictures(both):
    folder, history, printed = both
    names = {"cifar10_cnn.pt", "cifar10_cnn.keras", "history.json", "curves.png", "predictions.png"}
    assert {path.name for path in folder.iterdir()} == names
    for picture in folder.glob("*.png"):
        with Image.open(picture) as image:
            assert np.asarray(image).std() > 10
    recipe = {"epochs": 2, "batch_size": 16, "seed": 3, "rotation": 10, "flip": True}
    assert recipe.items() <= history["recipe"].items()
    assert f"test accuracy {history['keras']['test_accuracy'][-1]:.2%}" in printed


def test_both_twins_take_the_same_steps(both):
    # Other first weights, batches, rates or smoothing would each show in these losses.
    ours, theirs = both[1]["torch"], both[1]["keras"]
    assert len(ours["batch_loss"]) == 6
    assert ours["loss"][1] < ours["loss"][0]
    np.testing.assert_allclose(theirs["batch_loss"], ours["batch_loss"], rtol=1e-2)
    np.testing.assert_allclose(theirs["batch_loss"][0], ours["batch_loss"][0], rtol=1e-5)
    first_epoch = np.average(ours["batch_loss"][:3], weights=[16, 16, 8])
    assert ours["loss"][0] == pytest.approx(first_epoch)


def test_the_saved_models_are_the_trained_ones_and_their_ports_agree(both, photos):
    folder, history, _ = both
    _, test = load(CIFAR10, photos)
    weights = torch.load(folder / "cifar10_cnn.pt")
    assert all(tensor.is_contiguous() for tensor in weights.values())
    module = Cifar10CNN()
    module.load_state_dict(weights)
    model = keras.saving.load_model(folder / "cifar10_cnn.keras")
    assert not model.compiled

    logits = {
        "torch": torch_training.predict(module, test),
        "keras": keras_training.predict(model, test),
    }
    ported = {
        "torch": convtwin.to_keras(module, torch.from_numpy(test.nchw))(test.nhwc).numpy(),
        "keras": torch_training.predict(convtwin.to_torch(model), test),
    }
    for name, expected in logits.items():
        assert test.loss(expected) == pytest.approx(history[name]["test_loss"][-1], rel=1e-5)
        np.testing.assert_allclose(ported[name], expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("framework", "unwanted"), [("torch", {"keras", "tensorflow"}), ("keras", {"torch"})]
)
def test_only_the_chosen_framework_is_loaded(tmp_path, framework, unwanted):
    digits = write_colours(tmp_path / "digits.npz", (28, 28, 1))
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    code += "from convtwin.cli import main; main()"
    options = ["--framework", framework, "--data", digits, "--augment", "-o", tmp_path]
    command = [sys.executable, "-c", code, "train", "mnist", "--model=mlp", "--epochs=1", *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    loaded = result.stdout.splitlines()[-1].split()
    assert framework in loaded
    assert unwanted.isdisjoint(loaded)
    recipe = json.loads((tmp_path / "history.json").read_text())["recipe"]
    assert (recipe["rotation"], recipe["flip"]) == (10, False)  # a mirrored digit is no digit


@pytest.mark.parametrize(
    ("output", "message"),
    [("", "Pass --force"), ("curves.png", "not a folder"), ("curves.png/run", "Not a directory")],
)
def test_the_output_is_checked_before_the_data(tmp_path, output, message):
    (tmp_path / "curves.png").write_text("mine")
    absent = tmp_path / "absent"
    result = train("mnist", "--framework", "torch", "--data", absent, "-o", tmp_path / output)
    assert result.exit_code == 2
    assert message in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_bad_data_leaves_no_folder(tmp_path, photos):
    result = train("mnist", "--framework", "torch", "--data", photos, "-o", tmp_path / "run")
    assert result.exit_code == 2
    assert "x_train has shape (40, 32, 32, 3)" in result.stderr
    assert not any(tmp_path.iterdir())


def test_force_replaces_all_files_or_none(tmp_path, photos, monkeypatch):
    for name in ["history.json", "notes.txt"]:
        (tmp_path / name).write_text("mine")
    options = ["--model", "mlp", "--epochs", 1, "--data", photos, "-o", tmp_path, "--force"]

    def fill_the_disk(*arguments):
        raise OSError("disk full")

    with monkeypatch.context() as patch:
        patch.setattr(Figure, "savefig", fill_the_disk)
        assert "disk full" in train("cifar10", "--framework", "torch", *options).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]

    assert train("cifar10", "--framework", "torch", *options).exit_code == 0
    assert json.loads((tmp_path / "history.json").read_text())["model"] == "cifar10_mlp"
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_the_grid_says_right_and_wrong_without_colour(photos):
    test = load(CIFAR10, photos)[1][:3]
    assert test.labels.tolist() == [1, 2, 0]
    figure = figures.predictions(CIFAR10, test, {"Twin": np.array([1, 3, 0])})
    shown = [axes for axes in figure.axes if axes.images]
    assert [axes.get_title() for axes in shown] == ["✓ car", "✓ plane", "✗ cat, is bird"]
    np.testing.assert_array_equal(shown[2].images[0].get_array(), CIFAR10.pixels(test.nhwc[1]))
