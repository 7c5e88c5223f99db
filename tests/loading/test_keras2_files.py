"""Files that Keras 2 wrote give the outputs that Keras 2 gave."""

import copy
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import convtwin
from convtwin.loading import LoadError, UntrustedError, has_weights

MODELS = ["convolutions", "sequences", "arithmetic", "nested", "batch_statistics", "graph_nodes"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras2")
    script = Path(__file__).with_name("keras2_files.py")
    done = subprocess.run([sys.executable, script, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


def assert_as_saved(model, stem):
    with np.load(f"{stem}.inputs.npz") as given, np.load(f"{stem}.outputs.npz") as expected:
        inputs = list(given.values())
        outputs = keras.tree.flatten(
            model(inputs if len(inputs) > 1 else inputs[0], training=False)
        )
        for output, wanted in zip(outputs, expected.values(), strict=True):
            np.testing.assert_allclose(output, wanted, atol=2e-5 * np.abs(wanted).max())


def edited(source, target, edit, version=None):
    shutil.copy(source, target)
    with h5py.File(target, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        edit(config)
        file.attrs["model_config"] = json.dumps(config).encode()
        file.attrs["keras_version"] = version or file.attrs["keras_version"]
    return target


@pytest.mark.parametrize("name", MODELS)
def test_h5_then_saved_again_and_ported(files, tmp_path, name):
    model = convtwin.load(files / f"{name}.h5")
    assert_as_saved(model, files / name)
    model.save(tmp_path / "again.keras")
    assert_as_saved(keras.saving.load_model(tmp_path / "again.keras"), files / name)
    assert "convtwin" not in model.to_json()
    assert_as_saved(convtwin.load(tmp_path / "again.keras"), files / name)
    assert not convtwin.to_torch(model).training


@pytest.mark.parametrize("name", MODELS[:-1])
def test_keras_archive(files, name):
    assert_as_saved(convtwin.load(files / f"{name}.keras"), files / name)


@pytest.mark.parametrize("name", MODELS[:4])
def test_json_with_either_kind_of_weights(files, name):
    architecture = files / f"{name}.json"
    assert not has_weights(architecture)
    assert has_weights(files / f"{name}.listed.h5")
    model = convtwin.load(architecture, weights=files / f"{name}.listed.h5")
    assert_as_saved(model, files / name)
    model.set_weights([np.ones_like(w) for w in model.get_weights()])
    assert_as_saved(convtwin.load(files / f"{name}.weights.h5", into=model), files / name)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(files, tmp_path, encoding):
    (tmp_path / "m.txt").write_text((files / "nested.json").read_text(), encoding)
    assert len(convtwin.load(tmp_path / "m.txt").inputs) == 2


def test_frozen_layers_stay_frozen_and_need_not_be(files):
    model = convtwin.load(files / "nested.h5")
    assert len(model.non_trainable_weights) == 6
    model.trainable = True
    assert_as_saved(convtwin.load(files / "nested.listed.h5", into=model), files / "nested")


def test_options_from_before_they_existed(files, tmp_path):
    def age(config):
        config["class_name"] = "Model"
        for layer in config["config"]["layers"]:
            if layer["class_name"] == "GRU":
                del layer["config"]["reset_after"], layer["config"]["recurrent_activation"]

    path = edited(files / "sequences.h5", tmp_path / "old.h5", age, "2.0.8")
    assert_as_saved(convtwin.load(path), files / "sequences")


def test_sequential_as_a_list(files, tmp_path):
    def age(config):
        config["config"] = config["config"]["layers"][1:]

    path = edited(files / "convolutions.h5", tmp_path / "old.h5", age, "2.1.6-tf")
    assert_as_saved(convtwin.load(path), files / "convolutions")


def test_theano_kernels_are_flipped(files, tmp_path):
    shutil.copy(files / "convolutions.h5", tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file["model_weights"].attrs["backend"] = b"theano"
        kernel = file["model_weights/stem/conv/stem/conv/kernel:0"][()]
    np.testing.assert_array_equal(convtwin.load(tmp_path / "m.h5").weights[0], kernel[::-1, ::-1])


def test_bilinear_upsampling_of_standalone_keras(tmp_path):
    options = {"name": "up", "batch_input_shape": [None, 3, 4, 2], "size": [2, 3]}
    options |= {"interpolation": "bilinear", "data_format": "channels_last"}
    layers = [{"class_name": "UpSampling2D", "config": options}]
    config = {"class_name": "Sequential", "config": layers, "keras_version": "2.2.4"}
    (tmp_path / "m.json").write_text(json.dumps(config))
    x = np.random.default_rng(0).normal(size=(1, 3, 4, 2)).astype("float32")
    expected = tf.compat.v1.image.resize_bilinear(x, (6, 12))
    np.testing.assert_allclose(convtwin.load(tmp_path / "m.json")(x), expected, atol=1e-6)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_bytecode_needs_trust(files, suffix):
    path = files / f"bytecode{suffix}"
    with pytest.raises(UntrustedError, match=r"(?s)Lambda.*into=model.*trust=True"):
        convtwin.load(path)
    assert_as_saved(convtwin.load(path, trust=True), files / "bytecode")
    layers = [keras.Input((3,)), keras.layers.Dense(2), keras.layers.Lambda(lambda x: x * x + 1)]
    assert_as_saved(convtwin.load(path, into=keras.Sequential(layers)), files / "bytecode")


def slots(item):
    for key in item if isinstance(item, dict) else range(len(item)):
        yield item, key
        if isinstance(item[key], dict | list):
            yield from slots(item[key])


def test_mutated_architectures_give_a_model_or_a_clear_error(files, tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "mutant.json", 0
    names = ("nested", "graph_nodes", "arithmetic", "convolutions")
    originals = []
    for name in names:
        with h5py.File(files / f"{name}.h5") as file:
            originals.append(json.loads(file.attrs["model_config"]))
    junk = [None, -1, 0, 10**12, 1.5, "", "os.system", "\x1b[2J", [], {}, [[[]]], True, ["x", 0, 0]]
    for trial in range(100):
        config = copy.deepcopy(originals[trial % len(originals)])
        for _ in range(3):
            holder, key = rng.choice(list(slots(config)))
            holder[key] = copy.deepcopy(rng.choice(junk))
            if rng.random() < 0.3:
                del holder[key]
        path.write_text(json.dumps(config))
        try:
            assert isinstance(convtwin.load(path), keras.Model)
        except LoadError as error:
            refused += 1
            assert str(error).startswith(f"Cannot load {path}: ")
            assert len(str(error)) < 900
            assert "\x1b" not in str(error)
    assert refused > 50
