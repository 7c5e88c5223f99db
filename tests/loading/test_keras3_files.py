"""Files of today's Keras, whole or into a model."""

import itertools
import json
import random
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers, ops

import convtwin
from convtwin.loading import LoadError, UntrustedError

SEEDS = itertools.count()
X = np.random.default_rng(0).normal(size=(2, 5, 4, 3)).astype("float32")


def network(width=4, bias=True, head=False):
    x = keras.Input(X.shape[1:])
    inner = keras.Sequential([layers.Conv2D(width, 1, use_bias=bias), layers.BatchNormalization()])
    y = inner(x / 2 + np.float32([1, 2, 3]))
    y = layers.Add()([y, ops.relu(inner(x[:, ::-1]))])
    y = layers.Dropout(0.1)(layers.Conv2D(2, 1, activation="hard_sigmoid")(y))
    return randomised(keras.Model(x, layers.Dense(1)(y) if head else y))


def randomised(model):
    rng = np.random.default_rng(next(SEEDS))
    model.set_weights([rng.uniform(0.1, 1, w.shape) for w in model.weights])
    return model


@pytest.fixture(scope="module")
def model():
    model = network()
    model.compile("adam", "mse", metrics=["mae"])
    model.optimizer.build(model.trainable_variables)
    return model


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_whole_model_under_any_name(model, tmp_path, name):
    model.save(tmp_path / name)
    path = (tmp_path / name).rename(tmp_path / "моя модель 模型.PT")
    state = random.getstate(), np.random.get_state()[1].tolist()
    np.testing.assert_array_equal(convtwin.load(str(path))(X), model(X))
    assert state == (random.getstate(), np.random.get_state()[1].tolist())
    np.testing.assert_array_equal(convtwin.load(path, into=network())(X), model(X))


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_a_new_head_is_skipped_by_name(tmp_path, name, named):
    def classifier(classes):
        body = layers.Conv2D(2, 1, name="body" if named else None)
        head = layers.Dense(classes, name="head" if named else None)
        return randomised(keras.Sequential([keras.Input(X.shape[1:]), body, head]))

    source, target = classifier(5), classifier(3)
    source.save(tmp_path / name)
    body, head = target.layers
    expected = source.get_weights()[:2] + head.get_weights()
    for wrong, cause in (((), r"skip=\["), (body.name, "misshapen"), ("tail", "no such layer")):
        with pytest.raises(LoadError, match=cause):
            convtwin.load(tmp_path / name, into=target, skip=wrong)
    convtwin.load(tmp_path / name, into=target, skip=head.name)
    np.testing.assert_equal(target.get_weights(), expected)


def test_unzipped_folder_json_and_shards(model, tmp_path):
    model.save(tmp_path / "folder", zipped=False)
    np.testing.assert_array_equal(convtwin.load(tmp_path / "folder")(X), model(X))
    (tmp_path / "m.json").write_text(model.to_json())
    model.save_weights(tmp_path / "m.weights.json", max_shard_size=1e-7)
    loaded = convtwin.load(tmp_path / "m.json", weights=tmp_path / "m.weights.json")
    np.testing.assert_array_equal(loaded(X), model(X))


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_every_misfit_is_listed_and_nothing_is_written(tmp_path, name):
    network(head=True).save(tmp_path / name)
    target = network(width=5)
    before = target(X)
    with pytest.raises(LoadError) as error:
        convtwin.load(tmp_path / name, into=target)
    assert [str(error.value).count(w) for w in ("- extra", "- misshapen")] == [2, 7]
    np.testing.assert_array_equal(target(X), before)
    network(bias=False).save(tmp_path / name)
    with pytest.raises(LoadError, match="- missing"):
        convtwin.load(tmp_path / name, into=network())


class Scaled(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.blocks, self.stem = [layers.Dense(3), layers.Dense(3)], layers.Conv2D(3, 1)
        self.gain = keras.Variable(np.ones(3, "float32"))

    def call(self, x):
        return self.blocks[1](self.blocks[0](self.stem(x))) * self.gain


def test_custom_class_must_be_registered(tmp_path):
    model = Scaled()
    model(X)
    randomised(model).save(tmp_path / "m.keras")
    with pytest.raises(LoadError, match=r"(?s)Scaled.*custom_object_scope"):
        convtwin.load(tmp_path / "m.keras")
    with keras.saving.custom_object_scope({"Scaled": Scaled}):
        np.testing.assert_array_equal(convtwin.load(tmp_path / "m.keras")(X), model(X))
    with pytest.raises(LoadError, match="not built"):
        convtwin.load(tmp_path / "m.keras", into=Scaled())


def test_variable_made_from_values(tmp_path):
    class Shifted(layers.Layer):
        def build(self, shape):
            self.shift = keras.Variable(np.arange(3, dtype="float32"))

        def call(self, x):
            return x + self.shift

    model = keras.Sequential([keras.Input(X.shape[1:]), Shifted(), layers.Dense(2)])
    randomised(model).save(tmp_path / "m.keras")
    huge = model.to_json().replace('"units": 2', f'"units": {10**12}')
    (tmp_path / "m.json").write_text(huge)
    with keras.saving.custom_object_scope({"Shifted": Shifted}):
        np.testing.assert_array_equal(convtwin.load(tmp_path / "m.keras")(X), model(X))
        with pytest.raises(LoadError, match="over the limit"):
            convtwin.load(tmp_path / "m.json")


def test_layers_with_state_of_their_own(tmp_path):
    normalization = layers.Normalization()
    normalization.adapt(X)
    steps = [
        layers.Dense(3, dtype="bfloat16"),
        layers.Reshape((5, 12)),
        layers.GRU(2, stateful=True),
    ]
    model = keras.Sequential([keras.Input(batch_shape=X.shape), normalization, *steps])
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(convtwin.load(tmp_path / "m.keras")(X), model(X))


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_lambda_needs_trust_only_for_bytecode(tmp_path, name):
    def save(function):
        keras.Sequential([keras.Input(X.shape[1:]), layers.Lambda(function)]).save(tmp_path / name)

    save(lambda x: ops.square(x))
    with pytest.raises(UntrustedError, match="trust=True"):
        convtwin.load(tmp_path / name)
    np.testing.assert_array_equal(convtwin.load(tmp_path / name, trust=True)(X), X * X)
    save(ops.square)
    np.testing.assert_array_equal(convtwin.load(tmp_path / name)(X), X * X)


def test_bytecode_of_an_older_python_is_refused(tmp_path):
    model = keras.Sequential([keras.Input(X.shape[1:]), layers.Lambda(lambda x: x * 2)])
    config = json.loads(model.to_json())
    config["config"]["layers"][-1]["config"]["function"]["config"]["code"] = (  # by Python 3.11
        "4wEAAAAAAAAAAAAAAAIAAAADAAAA8wwAAACXAHwAZAF6BQAAUwApAk7pAgAAAKkAqQHaAXhzAQAA"
        "ACD6CDxzdHJpbmc++gg8bGFtYmRhPnIHAAAABAAAAHMNAAAAgADQa2zQbW7Ra26AAPMAAAAA"
    )
    (tmp_path / "old.json").write_text(json.dumps(config))
    with pytest.raises(LoadError, match="bytecode of another Python"):
        convtwin.load(tmp_path / "old.json", trust=True)


@pytest.mark.parametrize("version", ["2.13.1", "3.5.0"])
@pytest.mark.parametrize(("module", "name"), [("os", "mkdir"), ("keras.utils", "set_random_seed")])
def test_a_named_function_is_not_called(tmp_path, version, module, name):
    config = json.loads(keras.Sequential([keras.Input((2,)), layers.Lambda(ops.abs)]).to_json())
    function = {"module": module, "class_name": "function", "config": name}
    config["config"]["layers"][1]["config"]["function"] = function
    (tmp_path / "m.json").write_text(json.dumps(config | {"keras_version": version}))
    with pytest.raises(LoadError, match=f"{name}.*never imported"):
        convtwin.load(tmp_path / "m.json")


@pytest.mark.parametrize("kind", ["link", "storage"])
def test_hdf5_reads_no_other_file(model, tmp_path, kind):
    model.save(tmp_path / "m.h5")
    (tmp_path / "other").write_bytes(bytes(16))
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        if kind == "link":
            file["more"] = h5py.ExternalLink(str(tmp_path / "other"), "/")
        else:
            file.create_dataset("more", (4,), "f4", external=[(str(tmp_path / "other"), 0, 16)])
    with pytest.raises(LoadError, match="more is a link or external data"):
        convtwin.load(tmp_path / "m.h5")


def test_archive_entries_stay_inside(model, tmp_path):
    model.save(tmp_path / "m.keras")
    with zipfile.ZipFile(tmp_path / "m.keras", "a") as archive:
        archive.writestr("assets/../../escaped", "")
    with pytest.raises(LoadError, match="outside the archive"):
        convtwin.load(tmp_path / "m.keras")
