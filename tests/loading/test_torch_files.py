"""PyTorch weights, in the forms that training scripts leave them."""

import argparse
import collections
import copy
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

import convtwin
from convtwin.loading import LoadError, UntrustedError


def network(width=4):
    model = nn.Sequential(nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.Conv2d(width, 2, 1))
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.copy_(torch.randint(1, 100, tensor.shape) / 64)  # exact in half precision
    return model


def assert_holds(model, state):
    torch.testing.assert_close(dict(model.state_dict()), dict(state), rtol=0, atol=0)


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


class Settings(dict):
    pass


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


FORMS = {
    "plain": lambda s: s,
    "parallel": lambda s: prefixed("module.", s),
    "compiled": lambda s: prefixed("_orig_mod.module.", s),
    "inner wrapper": lambda s: {k.replace(".", ".module."): v for k, v in s.items()},
    "half": lambda s: {k: v.half() for k, v in s.items()},
    "bfloat16": lambda s: {k: v.bfloat16() for k, v in s.items()},
    "parameters": lambda s: {k: nn.Parameter(v, False) for k, v in s.items()},
    "no counters": lambda s: {k: v for k, v in s.items() if "tracked" not in k},
    "tuple": lambda s: (3, s),
    "training": lambda s: Settings(
        net=s,
        args=argparse.Namespace(lr=0.1, device=torch.device("cpu")),
        best=np.float64(0.9),
        history=collections.defaultdict(list, loss=[np.ones(2)], seen={1, 2}),
        loss=torch.tensor(0.3),
        criterion=nn.CrossEntropyLoss(),
        optimizer={"state": {0: {"exp_avg": torch.ones(4)}}},
    ),
    "lightning": lambda s: {
        "state_dict": prefixed("model.", s) | {"criterion.weight": torch.ones(2)},
        "hyper_parameters": Settings(width=4),
    },
}
WRITERS = {
    "zip": torch.save,
    "legacy": lambda x, path: torch.save(x, path, _use_new_zipfile_serialization=False),
    "protocol 5": lambda x, path: torch.save(x, path, pickle_protocol=5),
    "pickle": lambda x, path: path.write_bytes(pickle.dumps(x)),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "веса 1.H5"


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("form", FORMS)
def test_forms(path, form, writer):
    state, target = network().state_dict(), network()
    WRITERS[writer](FORMS[form](state), path)
    random_state = torch.get_rng_state()
    assert convtwin.load(path, into=target) is target
    assert_holds(target, state)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_saved_on_cuda(path, monkeypatch):
    state = network().state_dict()
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
    torch.save(state, path)
    assert b"cuda:1" in path.read_bytes()
    assert_holds(convtwin.load(path, into=network()), state)


def test_safetensors_into_a_wrapped_model(path):
    state, target = network().state_dict(), network()
    save_file(state, path)
    convtwin.load(path, into=nn.ModuleDict({"model": nn.DataParallel(target)}))
    assert_holds(target, state)


@pytest.mark.parametrize(
    ("pack", "keys"),
    [
        (lambda a, b: {"model": a, "model_ema": prefixed("module.", b)}, ("model", "model_ema")),
        (lambda a, b: {"sd": prefixed("net.", a) | prefixed("ema.", b)}, ("sd.net", "sd.ema")),
        (lambda a, b: a | prefixed("ema.", b), ("", "ema")),
        (lambda a, b: {"net": a, "ema": argparse.Namespace(shadow=b)}, ("net", "ema.shadow")),
    ],
)
def test_raw_and_averaged_weights(path, pack, keys):
    states = network().state_dict(), network().state_dict()
    torch.save(pack(*states), path)
    with pytest.raises(LoadError, match="several") as error:
        convtwin.load(path, into=network())
    for key, state in zip(keys, states, strict=True):
        assert f"key={key!r}" in str(error.value)
        assert_holds(convtwin.load(path, into=network(), key=key), state)
    with pytest.raises(LoadError, match=f"(?s)no weights under the key 'best'.*{keys[1]}"):
        convtwin.load(path, into=network(), key="best")


def test_part_of_a_larger_model_must_be_asked_for(path):
    state = network().state_dict()
    torch.save(prefixed("backbone.", state) | {"head.weight": torch.ones(2)}, path)
    with pytest.raises(LoadError, match=r"(?s)extra: head.weight.*key='backbone'"):
        convtwin.load(path, into=network())
    assert_holds(convtwin.load(path, into=network(), key="backbone"), state)


def test_every_misfit_is_listed_and_nothing_is_written(path):
    state, target = network().state_dict(), network()
    before = {name: value.clone() for name, value in target.state_dict().items()}
    del state["1.running_var"], state["0.bias"]
    torch.save({"model": state | {"2.bias": torch.ones(5), "\x1b[2J": torch.ones(1)}}, path)
    with pytest.raises(LoadError) as error:
        convtwin.load(path, into=target)
    assert str(error.value).splitlines()[1:-1] == [
        "- missing: 0.bias (4,)",
        "- missing: 1.running_var (4,)",
        "- extra: \\x1b[2J (1,)",
        "- misshapen: 2.bias is (5,) in the file, (2,) in the model",
    ]
    assert_holds(target, before)


def test_tied_weights(path):
    def pair(tied):
        model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
        model[1].weight = model[0 if tied else 1].weight
        return model

    source = pair(True)
    save_model(source, str(path))
    assert_holds(convtwin.load(path, into=pair(True)), source.state_dict())
    torch.save(pair(False).state_dict(), path)
    with pytest.raises(LoadError, match="tied"):
        convtwin.load(path, into=pair(True))


@pytest.mark.parametrize("writer", WRITERS)
def test_code_beside_the_weights_is_not_run(path, tmp_path, writer):
    state = network().state_dict()
    WRITERS[writer]({"model": state, "hook": MakesFolder(tmp_path / "ran")}, path)
    assert_holds(convtwin.load(path, into=network()), state)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("writer", WRITERS)
def test_a_pickled_module_needs_trust_and_its_weights_do_not(path, tmp_path, writer):
    source = network()
    source.register_buffer("cache", torch.ones(1), persistent=False)
    source.hook = MakesFolder(tmp_path / "ran")
    WRITERS[writer](source, path)
    with pytest.raises(UntrustedError, match=r"(?s)pickled module.*into=model.*trust=True"):
        convtwin.load(path)
    assert_holds(convtwin.load(path, into=network()), source.state_dict())
    assert not (tmp_path / "ran").exists()
    assert_holds(convtwin.load(path, trust=True), source.state_dict())


class Counting(nn.Linear):
    count = 0

    def get_extra_state(self):
        return self.count

    def set_extra_state(self, state):
        self.count = state


def test_state_that_a_pickled_modules_code_makes_needs_trust(path):
    source = Counting(1, 1)
    source.count = 7
    torch.save(source, path)
    with pytest.raises(UntrustedError, match=r"(?s)missing: _extra_state.*trust=True"):
        convtwin.load(path, into=Counting(1, 1))
    assert convtwin.load(path, into=Counting(1, 1), trust=True).count == 7


def test_a_pickled_module_is_a_rival_only_as_an_average(path):
    state, other = network().state_dict(), network()
    torch.save({"state_dict": state, "hyper_parameters": {"net": other}}, path)
    assert_holds(convtwin.load(path, into=network()), state)
    torch.save({"state_dict": state, "ema": other}, path)
    with pytest.raises(LoadError, match="several"):
        convtwin.load(path, into=network())
    assert_holds(convtwin.load(path, into=network(), key="ema"), other.state_dict())


def test_a_pickled_module_that_holds_itself(path):
    source = network()
    source.again = source
    torch.save(source, path)
    with pytest.raises(LoadError, match="holds itself"):
        convtwin.load(path, into=network())


@pytest.mark.parametrize(("head", "skip"), [("2", "2"), ("new", ["new", "2"])])
def test_a_new_head_is_skipped_by_name(path, head, skip):
    state, target = network().state_dict(), network()[:2]
    target.add_module(head, nn.Conv2d(4, 7, 1))
    expected = {name: state.get(name) for name in target.state_dict()}
    expected |= prefixed(f"{head}.", copy.deepcopy(target[2].state_dict()))
    torch.save({"model": prefixed("module.", state)}, path)
    for wrong, cause in (((), r"skip=\["), ("1", "2.weight"), ("head", "no such layer")):
        with pytest.raises(LoadError, match=cause):
            convtwin.load(path, into=target, skip=wrong)
    assert_holds(convtwin.load(path, into=target, skip=skip), expected)


def test_skipping_a_head_that_the_file_lacks_still_guesses_no_set(path):
    torch.save({"model": network()[:2].state_dict(), "best": network()[:2].state_dict()}, path)
    with pytest.raises(LoadError, match="several"):
        convtwin.load(path, into=network(), skip="2")


class Scripted:
    """Pickles as a TorchScript module does: its attributes are its state."""

    def __init__(self, module):
        vars(self).update(module._parameters | module._buffers, training=False, plain=torch.ones(1))
        vars(self).update({name: Scripted(child) for name, child in module.named_children()})


def test_torchscript_gives_its_weights_and_runs_nothing(path):
    source, target = network(), network()
    for model in (source, target):
        model.register_buffer("grid", torch.arange(3), persistent=False)
    torch.save(Scripted(source), path)
    code = """class Scripted(Module):
  __parameters__ = ["weight", "bias", ]
  __buffers__ = ["running_mean", "running_var", "num_batches_tracked", "grid", ]
"""
    with zipfile.ZipFile(path, "a") as archive:
        root = archive.namelist()[0].partition("/")[0]
        archive.writestr(f"{root}/constants.pkl", pickle.dumps(()))
        archive.writestr(f"{root}/code/{__name__.replace('.', '/')}.py", code)
    assert_holds(convtwin.load(path, into=target), source.state_dict())


def flattened(prefix, dot, weights):
    return {prefix + name.replace(".", dot): value for name, value in weights.items()}


# Each takes the raw state, the averaged state and its parameters, and says if buffers are averaged.
AVERAGES = {
    "a word of the key": lambda s, e, p: ({"state_dict": s, "state_dict_ema": e}, True),
    "parameters alone": lambda s, e, p: ({"model": s, "ema": {"shadow": p}}, False),
    "tuple": lambda s, e, p: ({"model": s, "optimizers": [{"ema": tuple(p.values())}]}, False),
    "list with buffers": lambda s, e, p: ({"model": s, "ema": list(e.values())}, True),
    "underscores": lambda s, e, p: (s | flattened("ema_", "_", e), True),
    "no dots": lambda s, e, p: (
        prefixed("model.", s) | flattened("model_ema.", "", p | {"decay": torch.tensor(0.9)}),
        False,
    ),
}


@pytest.mark.parametrize("form", AVERAGES)
def test_averages_as_libraries_keep_them(tmp_path, form):
    raw, averaged = network().state_dict(), network()
    state, parameters = averaged.state_dict(), dict(averaged.named_parameters())
    checkpoint, has_buffers = AVERAGES[form](raw, state, parameters)
    torch.save(checkpoint, tmp_path / "m.ckpt")
    with pytest.raises(LoadError, match="several sets"):
        convtwin.load(tmp_path / "m.ckpt", network())
    loaded = convtwin.load(tmp_path / "m.ckpt", network(), key="ema")
    assert_holds(loaded, state if has_buffers else raw | parameters)


def test_average_of_some_layers_is_not_passed_over(tmp_path):
    raw = network().state_dict()
    torch.save({"model": raw, "loss_avg": [torch.tensor(0.5)]}, tmp_path / "m.ckpt")
    assert_holds(convtwin.load(tmp_path / "m.ckpt", network()), raw)
    torch.save({"model": raw, "ema": [raw["2.weight"] / 2]}, tmp_path / "m.ckpt")
    with pytest.raises(LoadError, match="several sets"):
        convtwin.load(tmp_path / "m.ckpt", network())
    assert_holds(convtwin.load(tmp_path / "m.ckpt", network(), key="model"), raw)


def test_weights_of_a_part_name_that_part(tmp_path):
    torch.save(network().state_dict(), tmp_path / "m.pt")
    with pytest.raises(LoadError, match="weights of its part 'net'"):
        convtwin.load(tmp_path / "m.pt", nn.ModuleDict({"net": network()}))
