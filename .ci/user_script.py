"""A user's script, for mypy alone: `.ci/release` checks it against the installed package.

Each `type: ignore` marks a mistake that mypy must see, since it reports one that is not needed.
"""

from pathlib import Path
from typing import assert_type

import torch

import convtwin
from convtwin import Report, layouts
from convtwin.layouts import resampling
from convtwin.models.torch_twins import MnistCNN

module, example = MnistCNN(), torch.zeros(1, 1, 28, 28)
model = convtwin.to_keras(module, example)
assert_type(convtwin.to_torch(model), torch.nn.Module)
assert_type(convtwin.write_source(model, "port"), Path)
assert_type(convtwin.compare(module, model).findings[0].cause, convtwin.Cause)
assert_type(convtwin.transfer(module, model).ok, bool)
assert_type(convtwin.testing.assert_equivalent(module, model), Report)
assert_type(convtwin.lessons.learn("filters").to_html(), str)
assert_type(layouts.same_padding(8, 3, 2), tuple[int, int])
assert_type(convtwin.reference.relu(resampling.matrix(2, 4, "linear")).ndim, int)

convtwin.to_kerass(module, example)  # type: ignore[attr-defined]
convtwin.to_keras("net.pt", example)  # type: ignore[arg-type]
convtwin.compare(module, model, trainig=True)  # type: ignore[call-arg]
