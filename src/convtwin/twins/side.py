"""One model as a channels-first graph, with the tensors that it computed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from convtwin.backends.protocols import Source
from convtwin.layouts.graph.core import Value
from convtwin.layouts.graph.ops import Ints
from convtwin.layouts.graph.trace import Trace
from convtwin.twins.normal_form import normal_form, with_input_orders
from convtwin.twins.recompute import compute

KERAS = "Keras"


@dataclass(eq=False)
class Side:
    source: Source
    trace: Trace
    restated: frozenset[str] = frozenset()  # the weights of layers that take their twin's form
    input_orders: Mapping[int, Ints] = field(default_factory=dict)  # where the twin tells them
    gathered: bool = False  # layers that it writes out as a formula or a loop are seen whole

    def __post_init__(self) -> None:
        self.framework = self.source.framework
        graph = normal_form(self.trace.graph, self.restated, self.gathered)
        self.graph = with_input_orders(graph, self.input_orders)
        ports = zip(self.graph.outputs, self.trace.outputs, strict=True)
        self._outputs = {port.value: array.transpose(port.order) for port, array in ports}
        self._computed: dict[Value, np.ndarray] = {}

    @property
    def is_keras(self) -> bool:
        return self.framework == KERAS

    def again(self) -> "Side":
        """After its weights have changed."""
        return replace(self, trace=self.source.trace(self.trace.inputs, True, self.gathered))

    def gathering(self) -> "Side":
        """PyTorch's reader works out arithmetic on buffers, unless it is asked to follow it."""
        keep = bool(self.trace.tensors)
        trace = self.trace if self.is_keras else self.source.trace(self.trace.inputs, keep, True)
        return replace(self, trace=trace, gathered=True)

    def recorded(self, value: Value) -> np.ndarray | None:
        """What the framework itself computed."""
        if value.origin:
            return self.trace.tensors[value.origin.key].transpose(value.origin.order)
        return self._outputs.get(value)

    def tensor(self, value: Value) -> np.ndarray:
        """As recorded, or worked out from the nearest recorded tensors: a fused layer's inside."""
        if (found := self.recorded(value)) is not None:
            return found
        if not value.live:
            return compute(self.graph, value, lambda _: None)
        if value not in self._computed:
            self._computed[value] = compute(self.graph, value, self.recorded)
        return self._computed[value]
