"""Each bad file gives a short message that names it and the cause."""

import json
import subprocess
import sys
import zipfile

import h5py
import keras
import pytest
import torch
from safetensors.torch import save_file

import convtwin
from convtwin.loading import LoadError


def assert_refused(path, cause, into=None):
    with pytest.raises(LoadError, match=cause) as error:
        convtwin.load(path, into)
    assert str(path) in str(error.value)
    assert len(str(error.value)) < len(str(path)) + 400


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    model = keras.Sequential([keras.Input((30,)), keras.layers.Dense(20)])
    model.save(folder / "m.keras")
    model.save(folder / "m.h5")
    model.save_weights(folder / "m.weights.h5")
    (folder / "m.json").write_text(model.to_json())
    state = torch.nn.Linear(30, 20).state_dict()
    torch.save(state, folder / "m.pt")
    torch.save(state, folder / "m.th", _use_new_zipfile_serialization=False)
    save_file(state, folder / "m.safetensors")
    return folder


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html><html>", "web page"),
        (b"\x1c\0\0\0TFL3\x14\0", "TFLite"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"\x1f\x8b\x08\0", "Unpack"),
        (b'{"error": "not found"}', "not a Keras architecture"),
        (b"404: Not Found", "not a Keras"),
    ],
)
def test_wrong_content(tmp_path, content, cause):
    (tmp_path / "m.h5").write_bytes(content)
    assert_refused(tmp_path / "m.h5", cause)


@pytest.mark.parametrize("share", [0.02, 0.5, 0.99])
@pytest.mark.parametrize("suffix", ["keras", "h5", "json", "pt", "th", "safetensors"])
def test_truncated(good, tmp_path, suffix, share):
    content = (good / f"m.{suffix}").read_bytes()
    (tmp_path / "cut").write_bytes(content[: int(share * len(content))])
    assert_refused(tmp_path / "cut", "truncated")


def test_no_file(tmp_path):
    assert_refused(tmp_path / "absent.h5", "no such file")
    assert_refused(tmp_path, "directory")
    (tmp_path / "saved_model.pb").touch()
    assert_refused(tmp_path, "SavedModel")


def test_other_data_in_the_same_containers(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["images"] = [1, 2]
    assert_refused(tmp_path / "data.h5", "no Keras model or weights")
    torch.save(torch.ones(2), tmp_path / "x.pt")
    assert_refused(tmp_path / "x.pt", "no state dict", torch.nn.Linear(1, 1))


def test_file_and_model_do_not_go_together(good):
    model = convtwin.load(good / "m.keras")
    assert_refused(good / "m.pt", r"(?s)no model.*into=model")
    assert_refused(good / "m.weights.h5", r"(?s)no architecture.*into=model")
    assert_refused(good / "m.json", "no weights", model)
    assert_refused(good / "m.pt", r"convtwin\.transfer", model)
    assert_refused(good / "m.h5", r"convtwin\.transfer", torch.nn.Linear(30, 20))
    assert_refused(good / "m.pt", "into must be", torch.nn.Linear)


UNDER_A_CAP = """
import json, resource, sys, time
import torch, convtwin
from pathlib import Path

module = torch.nn.Linear(1, 1)
convtwin.load(sys.argv[1])
used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**29,) * 2)
for path in sys.argv[2:]:
    start = time.process_time()
    try:
        convtwin.load(path, module if path.endswith(".pt") else None)
    except convtwin.LoadError as error:
        print(json.dumps([str(error), time.process_time() - start]))
"""


class HugeView:
    def __reduce_ex__(self, protocol):
        rebuild, (storage, offset, _, _, *rest) = torch.ones(1).__reduce_ex__(protocol)
        return rebuild, (storage, offset, (10**6, 10**6), (10**6, 1), *rest)


def sequential(*layers):
    return {"class_name": "Sequential", "config": {"name": "s", "layers": list(layers)}}


def dense(units, size=30):
    options = {"name": "dense", "units": units, "batch_input_shape": [None, size]}
    return {"class_name": "Dense", "config": options}


@pytest.mark.skipif(sys.platform != "linux", reason="reads its memory use from /proc")
def test_limits_hold_quickly_under_a_memory_cap(good, tmp_path):
    deep = doubling = sequential(dense(1))
    for _ in range(50):
        deep = sequential(deep)
    for _ in range(25):
        doubling = sequential(doubling | {"inbound_nodes": [[], []]})
    causes = {}

    def stateful(batch):
        options = {"name": "gru", "units": 9, "stateful": True, "batch_input_shape": [batch, 1, 1]}
        return {"class_name": "GRU", "config": options}

    for name, text, cause in [
        ("deep", json.dumps(deep), "nested"),
        ("brackets", '{"a":' * 10**6, "nested"),
        ("long", json.dumps(sequential(*[dense(1)] * 10**5)), "layer calls"),
        ("doubling", json.dumps(doubling), "layer calls"),
        ("wide", json.dumps(sequential(dense(10**6, 10**6))), "over the limit"),
        ("stateful", json.dumps(sequential(stateful(1), dense(10**9, 9))), "over the limit"),
        ("states", json.dumps(sequential(stateful(5 * 10**8))), "a state of gru, over the limit"),
    ]:
        (tmp_path / name).write_text(text)
        causes[name] = cause
    for name, cause in (("sparse.h5", "declares"), ("promise.h5", "misshapen")):
        (tmp_path / name).write_bytes((good / "m.h5").read_bytes())
        causes[name] = cause
    with h5py.File(tmp_path / "sparse.h5", "r+") as file:
        file.create_dataset("nothing", (10**9,), "f4", chunks=True)
    with h5py.File(tmp_path / "promise.h5", "r+") as file:
        file.attrs["model_config"] = json.dumps(sequential(dense(3 * 10**7)))
    with (
        zipfile.ZipFile(tmp_path / "bomb.keras", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("config.json", "w") as entry,
    ):
        for _ in range(160):
            entry.write(bytes(2**20))
    torch.save({"weight": HugeView()}, tmp_path / "huge.pt")
    causes |= {"bomb.keras": "declares", "huge.pt": "over the limit"}

    command = [sys.executable, "-c", UNDER_A_CAP, good / "m.h5", *causes]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for cause, line in zip(causes.values(), done.stdout.splitlines(), strict=True):
        message, seconds = json.loads(line)
        assert cause in message
        assert seconds < 5
