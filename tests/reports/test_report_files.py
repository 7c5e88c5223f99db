import json

import pytest
from report_samples import awkward, report

from convtwin import ConvtwinError
from convtwin.files import replacing
from convtwin.reports.model import Cause


def test_json_is_strict_and_tells_infinite_from_missing():
    data = json.loads(awkward().to_json(), parse_constant=pytest.fail)
    assert data == awkward().to_dict()
    assert (data["format_version"], data["ok"], data["error"]) == (1, False, "Infinity")
    assert [row["error"] for row in data["layers"]] == ["Infinity", 0.5, 2, "Infinity", 0, None]
    assert data["findings"][0]["cause"] == "padding"
    assert data["findings"][0]["lesson"] == "same-padding"


def test_a_folded_entry_names_every_layer():
    (entry,) = report(faults=[1, 4, 6], cause=Cause.WEIGHTS_DIFFER).to_dict()["findings"]
    assert [place["b"] for place in entry["folded"]] == ["conv2d_1", "conv2d_4", "conv2d_6"]


@pytest.mark.parametrize(
    ("name", "start"), [("r.html", "<!doctype"), ("r.JSON", "{"), ("r.txt", "Net (PyTorch)")]
)
def test_save_goes_by_extension(tmp_path, name, start):
    report().save(tmp_path / "new" / name)
    (written,) = (tmp_path / "new").iterdir()
    assert written.read_text().startswith(start)


def test_save_refuses_another_extension(tmp_path):
    with pytest.raises(ConvtwinError, match=r"\.html, \.json, \.txt"):
        report().save(tmp_path / "report.pdf")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "report.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
