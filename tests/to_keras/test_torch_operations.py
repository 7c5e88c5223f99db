"""Each row of the table of PyTorch operations, ported to Keras and read into the reference."""

import pytest

from convtwin.backends.reference.evaluate import evaluate
from convtwin.capture.capture import capture
from convtwin.capture.frameworks import source_of
from support.torch_cases import CASES
from support.torch_parity import assert_close, assert_ports


@pytest.mark.parametrize("name", CASES)
def test_port_matches_its_module(name):
    assert_ports(CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_reference_computes_the_graph_that_is_read(name):
    case = CASES[name]
    captured = capture(source_of(case.module(), case.inputs(1)))
    graph, trace = captured.graph, captured.traces[0]
    known = {weight: weight.read() for weight in graph.weights}
    known |= {port.value: x for port, x in zip(graph.inputs, trace.inputs, strict=True)}
    for node in graph.nodes:
        shape = tuple(map(int, node.output.shape))
        results = evaluate(node.op, [known[value] for value in node.inputs], shape)
        known.update(zip(node.outputs, results, strict=True))
    for port, expected in zip(graph.outputs, trace.outputs, strict=True):
        assert_close(expected, known[port.value])
