import base64
import io
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from report_samples import awkward, finding, hostile, layers, report

from convtwin.reports.chart import chart
from convtwin.reports.pictures import SIGNED


def tags(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def images(*maps):
    html = report(findings=[finding(maps=maps)]).to_html()
    files = [base64.b64decode(a["src"].split(",")[1]) for tag, a in tags(html) if tag == "img"]
    return [np.asarray(Image.open(io.BytesIO(file)).convert("RGB")) for file in files]


@pytest.mark.parametrize("sample", [report(), report(0), awkward(), hostile()])
def test_the_page_runs_nothing_and_fetches_nothing(sample):
    html = sample.to_html()
    assert not {"script", "link", "iframe"} & {tag for tag, _ in tags(html)}
    assert all(a["src"].startswith("data:") for _, a in tags(html) if "src" in a)
    assert not re.search(r"https?:|url\(|\x1b", html)


def test_maps_share_a_scale_and_the_difference_marks_the_cell():
    a = np.arange(12, dtype="float32").reshape(3, 4)
    b = a.copy()
    b[1, 2] = 50
    first, second, difference = images(a, b)
    assert np.argwhere((first != second).any(-1)).tolist() == [[1, 2]]
    assert tuple(difference[1, 2]) == SIGNED[-1]
    assert tuple(difference[0, 0]) == SIGNED[2]


def test_nan_has_its_own_colour():
    _, second, _ = images(np.float32([[1, 2]]), np.float32([[1, np.nan]]))
    assert tuple(second[0, 1]) == (255, 0, 255) != tuple(second[0, 0])


def test_unlike_shapes_have_no_difference():
    assert [x.shape[:2] for x in images(np.ones((8, 8)), np.ones((7, 1)))] == [(8, 8), (7, 1)]


def test_the_chart_puts_errors_on_its_log_scale():
    drawn = chart(layers(2, faults=[1]))
    tick = {label: y for y, label in drawn.ticks}
    small, large = map(float, re.findall(r" ([\d.]+)h0", drawn.same_input))
    assert small == pytest.approx((tick["1e-8"] + tick["1e-6"]) / 2)
    assert tick["1"] < large < tick["1e-2"]


def test_the_chart_has_room_for_zero_and_infinity_and_skips_none():
    drawn = chart(awkward().layers)
    tick = {label: y for y, label in drawn.ticks}
    heights = list(map(float, re.findall(r" ([\d.]+)h0", drawn.accumulated)))
    assert (len(heights), heights[0], heights[-1]) == (5, tick["inf"], tick["0"])


def test_a_notebook_gets_the_page_in_a_frame_and_the_text_beside_it():
    (tag, attributes), *rest = tags(hostile()._repr_html_())
    assert [name for name, _ in rest] == ["details", "summary", "pre"]
    assert (tag, attributes["srcdoc"]) == ("iframe", hostile().to_html())
    assert "sandbox" in attributes
