"""Threads, many conversions, deep networks and the order of imports."""

import copy
import gc
import inspect
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from torch import nn

import convtwin
from support.twin_checks import assert_same_output, noise, randomised

X = noise(2, 3, 6, 7)


def small(seed, width=4):
    steps = nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.Flatten(), nn.Linear(20 * width, 2)
    return randomised(nn.Sequential(*steps), X, seed)


def test_calls_from_several_threads():
    common = small(0).train()

    def there_and_back(module):
        model = convtwin.to_keras(module, X)
        assert convtwin.compare(module, model, X).ok
        return convtwin.to_torch(model)

    modules = [common, small(1), common, small(2, width=5), common, small(3)]
    with ThreadPoolExecutor(3) as pool:
        ports = list(pool.map(there_and_back, modules))
    assert all(part.training for part in common.modules())
    assert gc.isenabled()
    for module, port in zip(modules, ports, strict=True):
        assert_same_output(module, port, X)


def test_conversions_leave_no_memory_of_ours_behind():
    def objects_after(widths):
        for width in widths:
            convtwin.to_torch(convtwin.to_keras(small(0, width), X))
            gc.collect()
        return len(gc.get_objects())

    before = objects_after([2, 3, 4])
    assert objects_after(range(5, 11)) - before < 60  # one graph or module has hundreds


def test_the_classes_of_a_port_go_after_its_last_copy():
    port = convtwin.to_torch(convtwin.to_keras(small(0, width=13), X))
    name, twin = type(port).__module__, copy.deepcopy(port)
    assert type(twin) is type(port)
    twin = type(twin)()
    del port
    gc.collect()
    convtwin.to_torch(convtwin.to_keras(small(0, width=14), X))
    assert "def forward" in inspect.getsource(type(twin))
    kind = weakref.ref(type(twin))
    del twin
    gc.collect()
    convtwin.to_torch(convtwin.to_keras(small(0), X))
    gc.collect()
    assert name not in sys.modules
    assert kind() is None


def test_depth_is_not_bounded_by_recursion():
    module = nn.Sequential(nn.Conv2d(3, 3, 1), *(nn.LeakyReLU(0.999) for _ in range(1200)))
    model = convtwin.to_keras(randomised(module, X), X)
    assert convtwin.compare(module, model, X).ok
    assert_same_output(module, convtwin.to_torch(model), X)


@pytest.mark.parametrize("imports", ["keras, torch", "torch, keras"])
def test_either_order_of_imports(imports):
    script = f"""
import convtwin, {imports}
module, x = torch.nn.Conv2d(3, 2, 3), torch.randn(2, 3, 5, 6)
assert torch.allclose(convtwin.to_torch(convtwin.to_keras(module, x))(x), module(x), atol=1e-5)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
