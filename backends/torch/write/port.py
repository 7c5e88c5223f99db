"""A PyTorch port: the written source, run to give the module."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from convtwin.backends.codegen.definitions import TAP
from convtwin.backends.codegen.prefixes import nest_by_prefix
from convtwin.backends.codegen.syntax import Member
from convtwin.backends.protocols import Tap
from convtwin.backends.torch.arrays import to_numpy, to_tensor
from convtwin.backends.torch.write import portable
from convtwin.backends.torch.write.source import WEIGHTS_FILE, TorchSourceFile
from convtwin.backends.torch.write.writer import TorchWriter
from convtwin.layouts.graph import trees
from convtwin.layouts.graph.core import Graph


class TorchPort:
    def __init__(self, graph: Graph) -> None:
        flat = TorchWriter(graph).write()
        nest_by_prefix(flat.body)
        self._graph, self._statements = graph, flat.body
        self._file = TorchSourceFile(graph, flat)
        self.source = self._file.text()
        module = portable.module_from(inspect.getsource(portable), self.source)
        members = {member for statement in flat.body for member in statement.find(Member)}
        with torch.inference_mode(False):
            self._state = {
                ".".join(filter(None, (member.full_name, slot))): to_tensor(weight.read())
                for member in members
                for slot, weight in member.weights.items()
            }
            self.model = self._build(vars(module))

    def _build(self, namespace: dict[str, Any]) -> Any:
        # On the meta device nothing is allocated, and no random number is drawn.
        with torch.device("meta"):
            model = namespace[self._file.class_name]()
        for name, blank in model.state_dict(keep_vars=True).items():
            owner, _, slot = name.rpartition(".")
            tensor = torch.tensor(0) if slot == "num_batches_tracked" else self._state[name]
            if isinstance(blank, nn.Parameter):
                tensor = nn.Parameter(tensor, blank.requires_grad)
            setattr(model.get_submodule(owner), slot, tensor)
        return model.eval()

    def run(self, inputs: Sequence[np.ndarray], tap: Tap | None = None) -> list[np.ndarray]:
        model = self.model if tap is None else self._tapped(tap)
        tensors: list[Any] = list(map(to_tensor, inputs))
        if self._file.takes_dict:
            tensors = [trees.map_leaves(tensors.__getitem__, self._graph.input_tree)]
        with torch.no_grad(), torch.random.fork_rng([]), torch.autocast("cpu", enabled=False):
            return list(map(to_numpy, trees.leaves(model(*tensors))))

    def _tapped(self, tap: Tap) -> Any:
        """The same source and the same tensors, with each assignment passing through `tap`."""
        statements = iter(self._statements)

        def watch(result: Any) -> Any:
            targets = next(statements).targets
            results = list(result) if targets[1:] else [result]
            for i, target in enumerate(targets):
                if target.value and (forced := tap(target.value, to_numpy(results[i]))) is not None:
                    results[i] = to_tensor(forced).to(results[i].dtype)
            return results if targets[1:] else results[0]

        namespace = {TAP: watch, "__file__": "model.py"}
        exec(compile(self._file.text(taps=True), "model.py", "exec"), namespace)
        return self._build(namespace)

    def save_weights(self, folder: Path) -> None:
        torch.save(self.model.state_dict(), folder / WEIGHTS_FILE)
