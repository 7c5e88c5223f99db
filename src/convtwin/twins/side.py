"""One model as a channels-first graph, with the tensors that it computed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convtwin.backends.protocols import Source
from convtwin.layouts.graph.core import Origin, Value
from convtwin.layouts.graph.trace import Trace
from convtwin.twins.forms.normal import Reading, normal_form
from convtwin.twins.recompute import compute

KERAS = "Keras"


@dataclass(eq=False)
class Side:
    source: Source
    trace: Trace
    reading: Reading = field(default_factory=Reading)
    # How far tensors that were not kept lay from the twin's, by the twin's origin and their own.
    errors: Mapping[tuple[Origin, Origin], float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.framework = self.source.framework
        self.graph = normal_form(self.trace.graph, self.reading)
        ports = zip(self.graph.outputs, self.trace.outputs, strict=True)
        self._outputs = {port.value: array.transpose(port.order) for port, array in ports}
        self._computed: dict[Value, np.ndarray] = {}

    @property
    def is_keras(self) -> bool:
        return self.framework == KERAS

    def read_with(self, **changes: Any) -> Side:
        """With these fields of its `Reading` changed."""
        return replace(self, reading=replace(self.reading, **changes))

    def gathering(self) -> Side:
        """PyTorch's reader works out arithmetic on buffers, unless it is asked to follow it."""
        keep = bool(self.trace.tensors)
        trace = self.trace if self.is_keras else self.source.trace(self.trace.inputs, keep, True)
        return replace(self, trace=trace, reading=replace(self.reading, gathered=True))

    def recorded(self, value: Value) -> np.ndarray | None:
        """What the framework itself computed."""
        return self.at(value.origin) if value.origin else self._outputs.get(value)

    def at(self, origin: Origin) -> np.ndarray:
        tensors = self.trace.tensors
        if origin.key not in tensors:  # let go to save memory, and wanted after all
            tensors |= self.source.trace(self.trace.inputs, True, self.reading.gathered).tensors
        return tensors[origin.key].transpose(origin.order)

    def tensor(self, value: Value) -> np.ndarray:
        """As recorded, or worked out from the nearest recorded tensors: a fused layer's inside."""
        if (found := self.recorded(value)) is not None:
            return found
        if not value.live:
            return compute(self.graph, value, lambda _: None)
        if value not in self._computed:
            self._computed[value] = compute(self.graph, value, self.recorded)
        return self._computed[value]
