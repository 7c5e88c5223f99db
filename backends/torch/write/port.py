"""A PyTorch port: the written source, run to give the module."""

import inspect
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from convtwin.backends.codegen.definitions import TAP
from convtwin.backends.codegen.hierarchy import add_hierarchy
from convtwin.backends.codegen.syntax import Member
from convtwin.backends.protocols import Tap
from convtwin.backends.torch.arrays import to_numpy, to_tensor
from convtwin.backends.torch.precision import full_precision
from convtwin.backends.torch.write import portable
from convtwin.backends.torch.write.source import WEIGHTS_FILE, TorchSourceFile
from convtwin.backends.torch.write.writer import TorchWriter
from convtwin.layouts.errors import ConvtwinError, UnsupportedError
from convtwin.layouts.graph import trees
from convtwin.layouts.graph.core import Graph, Problem, Site


class TorchPort:
    def __init__(self, graph: Graph, for_inference: bool = False) -> None:
        flat = TorchWriter(graph, for_inference).write()
        self._sites = {statement: Site(statement.scope) for statement in flat.body}
        add_hierarchy(flat.body, flat.outputs)
        self._graph, self.notes = graph, graph.notes
        self._file = TorchSourceFile(graph, flat, for_inference)
        self.source = self._file.text()
        members = {member for statement in flat.body for member in statement.find(Member)}
        with torch.inference_mode(False):
            self._state = {
                ".".join(filter(None, (member.full_name, slot))): to_tensor(weight.read())
                for member in members
                for slot, weight in member.weights.items()
            }
            try:
                lease = portable.lease(inspect.getsource(portable), self.source)
                self.model = self._build(vars(lease.module))
            except Exception as error:
                raise self._refusal(Site(), error) from error
        for part in self.model.modules():
            lease.hold(part)

    def _build(self, namespace: dict[str, Any]) -> Any:
        # On the meta device nothing is allocated, and no random number is drawn.
        with torch.device("meta"):
            model = namespace[self._file.class_name]()
        for name, blank in model.state_dict(keep_vars=True).items():
            owner, _, slot = name.rpartition(".")
            tensor = to_tensor(np.array(0)) if slot == "num_batches_tracked" else self._state[name]
            if tensor.ndim == 4 and tensor.stride() != blank.stride():
                tensor = self._state[name] = tensor.to(memory_format=torch.channels_last)
            if isinstance(blank, nn.Parameter):
                tensor = nn.Parameter(tensor, blank.requires_grad)
            setattr(model.get_submodule(owner), slot, tensor)
        return model.eval()

    def run(self, inputs: Sequence[np.ndarray], tap: Tap | None = None) -> list[np.ndarray]:
        if tap is None:
            with suppress(Exception):  # running it step by step finds the layer to name
                return self._call(self.model, inputs)
        return self._run_tapped(inputs, tap or (lambda value, array: None))

    def _call(self, model: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        tensors: list[Any] = list(map(to_tensor, inputs))
        if self._file.takes_dict:
            tensors = [trees.map_leaves(tensors.__getitem__, self._graph.input_tree)]
        with torch.no_grad(), torch.random.fork_rng([]), full_precision():
            return list(map(to_numpy, trees.leaves(model(*tensors))))

    def _run_tapped(self, inputs: Sequence[np.ndarray], tap: Tap) -> list[np.ndarray]:
        """The same source and the same tensors, with each assignment passing through `tap`."""
        pending = deque(self._sites)

        def watch(result: Any) -> Any:
            targets = pending.popleft().targets
            results = list(result) if targets[1:] else [result]
            for i, target in enumerate(targets):
                if target.value and (forced := tap(target.value, to_numpy(results[i]))) is not None:
                    results[i] = to_tensor(forced).to(results[i].dtype)
            return results if targets[1:] else results[0]

        namespace = {TAP: watch, "__file__": "model.py"}
        # `torch.fx.wrap` would keep this namespace alive for ever.
        source = self._file.text(taps=True).replace("@torch.fx.wrap\n", "")
        exec(compile(source, "model.py", "exec"), namespace)
        try:
            return self._call(self._build(namespace), inputs)
        except ConvtwinError:
            raise
        except Exception as error:
            raise self._refusal(self._sites[pending[0]] if pending else Site(), error) from error

    def _refusal(self, site: Site, error: Exception) -> UnsupportedError:
        cause = str(error).partition("\n")[0].rstrip(".")
        why = f"has a port that PyTorch rejects ({type(error).__name__}: {cause})"
        return UnsupportedError(self._graph.name, [Problem(site, "This step", why)])

    def save_weights(self, folder: Path) -> None:
        # Through a Python file, whose errors say what went wrong.
        with (folder / WEIGHTS_FILE).open("wb") as file:
            torch.save(self.model.state_dict(), file)
