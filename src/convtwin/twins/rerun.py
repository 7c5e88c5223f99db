"""Run the second model again once its weights have changed, without holding all its tensors."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convtwin.capture.rounding import relative_error
from convtwin.layouts.graph.core import Origin
from convtwin.twins.pairs import Twins
from convtwin.twins.side import Side


def rerun(twins: Twins) -> Side:
    """Each tensor beside a paired layer is measured against the first model's, and let go."""
    a, b = twins.a, twins.b
    places = defaultdict(list)
    for first, second in dict.fromkeys(_places(twins)):
        places[second.key].append((first, second))
    errors: dict[tuple[Origin, Origin], float] = {}
    dtypes: set[np.dtype] = set()

    def keep(key: int, array: np.ndarray) -> bool:
        fitting = [both for both in places[key] if len(both[1].order) == array.ndim]
        for first, second in fitting:
            errors[first, second] = relative_error(array.transpose(second.order), a.at(first))
        is_first_of_its_dtype = array.dtype not in dtypes  # which sets the tolerance
        dtypes.add(array.dtype)
        is_sound = fitting and all(errors[both] < np.inf for both in fitting)
        return is_first_of_its_dtype or not is_sound

    trace = b.source.trace(b.trace.inputs, keep, b.reading.gathered)
    return replace(b, trace=trace, errors=errors)


def _places(twins: Twins) -> Iterator[tuple[Origin, Origin]]:
    """Of the operands and results of paired layers, those that nothing is worked out from."""
    users = twins.b.graph.users
    for x, y in twins.pairing.pairs:
        first, second = ((*anchor.node.inputs[:1], anchor.node.output) for anchor in (x, y))
        for p, q in zip(first, second, strict=True):
            stands_alone = all(node.output.origin for node in users[q])
            if p.origin and q.origin and p.shape == q.shape and stands_alone:
                yield p.origin, q.origin
