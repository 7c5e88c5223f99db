import io

import pytest
from report_samples import awkward, finding, hostile, report
from rich.console import Console

from convtwin.reports.model import Cause, Layer


def printed(renderable):
    console = Console(file=io.StringIO(), width=80, color_system=None)
    console.print(renderable)
    return "\n".join(line.rstrip() for line in console.file.getvalue().splitlines())


@pytest.mark.parametrize("render", [str, printed])
def test_the_verdict_leads_then_findings_then_notes(render):
    text = render(report(faults=[3], notes=["Mind the size."]))
    assert text.startswith("Net (PyTorch) and net (Keras) differ.\n")
    assert str(finding(3)) in text
    assert text.endswith("Note: Mind the size.")
    assert render(report()).startswith("Net (PyTorch) and net (Keras) agree.\n")


def test_layers_that_agree_are_folded_unless_everything_is_asked_for(capsys):
    long = report(2000, faults=[700])
    text = printed(long)
    assert len(text.splitlines()) < 20
    assert "700 layers" in text and "1,299 layers" in text

    report(40, faults=[7]).show(everything=True)
    assert capsys.readouterr().out.count(" Conv ") == 40


def test_a_layer_that_was_not_checked_is_not_said_to_agree():
    text = printed(report(layers=[Layer("a", "b", "fft", (4,), 1e-7, None)]))
    assert "1 layer not checked" in text


def test_of_many_findings_the_first_are_in_full_and_all_are_named():
    text = printed(report(2000, faults=range(0, 2000, 20)))
    assert text.count("Fix in Keras") == 10
    assert text.count(": padding") == 100
    assert len(text.splitlines()) < 220


@pytest.mark.parametrize("render", [str, printed, lambda r: r.to_html(), lambda r: r.to_json()])
def test_unrelated_weights_are_one_entry(render):
    text = render(report(50, faults=range(50), cause=Cause.WEIGHTS_DIFFER))
    assert text.count("Fix in Keras") == 1
    assert "50 layers hold other weights" in text


@pytest.mark.parametrize("render", [str, printed, lambda r: r.to_html()])
def test_each_finding_points_to_its_lesson(render):
    text = render(report(findings=[finding(0), finding(1, Cause.POOL_DIVISOR)]))
    assert text.count("convtwin learn same-padding") == 1
    assert text.count("convtwin learn pooling-edges") == 1


@pytest.mark.parametrize("render", [printed, lambda r: r.to_html()])
def test_a_comparison_in_training_has_a_table_of_its_own(render):
    rows = [Layer(f"w{n}", f"k{n}", "gradient", (4,), 1e-7, None) for n in range(5)]
    rows.append(Layer("mean", "moving_mean", "statistic", (4,), 0.25, None, ok=False))
    table = render(report(training=rows)).split("In training")[1]
    assert "5 tensors" in table and "in agreement" in table and "2.5e-01" in table
    assert "Same input" not in table
    assert "In training" not in render(report())
    assert report(training=rows).to_dict()["training"][-1]["error"] == 0.25


def test_a_nan_is_not_folded_with_unrelated_weights():
    findings = [finding(n, Cause.WEIGHTS_DIFFER) for n in range(5)]
    findings.append(finding(5, Cause.WEIGHTS_DIFFER, values=("NaN", ""), detail="NaN starts here."))
    text = str(report(findings=findings))
    assert "5 layers hold other weights" in text and "NaN starts here." in text


@pytest.mark.parametrize("render", [str, repr, printed])
def test_names_stay_text(render):
    text = render(hostile())
    assert "\x1b" not in text
    assert "[bold]<script>" in text


def test_missing_and_infinite_errors_are_shown():
    rows = [line.split() for line in printed(awkward()).splitlines()]
    assert ["a0", "b0", "Conv", "inf", "inf"] in rows
    assert ["a5", "b5", "Conv", "-", "-"] in rows


def test_repr_is_short():
    assert len(repr(report(2000, faults=range(100)))) < 80
