import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import keras
import numpy as np
import pytest
import torch

from convtwin.lessons import site
from convtwin.lessons.blocks import Code, Figure, Heading
from convtwin.lessons.catalogue import LESSONS
from convtwin.lessons.panels import numbers


def parsed(html):
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed(html)
    return tags, "".join(text)


@pytest.fixture(scope="module")
def pages(course, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    site.write(folder, {lesson: course[0][lesson.name].blocks for lesson in LESSONS})
    return {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}


@pytest.fixture(scope="module")
def settings(pages):
    return json.loads(re.search(r'application/json">(.*?)</script>', pages["explorer.html"])[1])


def test_every_link_leads_to_a_page_and_nothing_is_fetched(pages):
    for name, html in pages.items():
        tags, _ = parsed(html)
        links = {attributes["href"] for _, attributes in tags if "href" in attributes}
        assert links == set(pages) if name == "index.html" else links <= set(pages)
        for tag, attributes in tags:
            if "src" in attributes:
                assert tag == "img" and attributes["alt"] and attributes["src"].startswith("data:")
        assert not re.search(r"https?:|url\(|@import", html)


def test_a_page_has_the_source_to_the_letter(pages, taught):
    for name, lesson in taught.items():
        _, text = parsed(pages[f"{name}.html"])
        assert all(code.source in text for code in lesson.of(Code))


def test_text_stays_text(tmp_path):
    text = "<script>alert(1)</script>"
    site.write(tmp_path, {LESSONS[0]: [text, Heading(text), Figure(text, [numbers(text, 1)])]})
    tags, shown = parsed((tmp_path / f"{LESSONS[0].name}.html").read_text(encoding="utf-8"))
    assert "script" not in dict(tags) and shown.count(text) == 4


def test_a_lesson_that_fails_leaves_the_old_site(tmp_path):
    def failing():
        yield "A paragraph."
        raise KeyboardInterrupt

    (tmp_path / "index.html").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        site.write(tmp_path, {LESSONS[0]: ["Done."], LESSONS[1]: failing()})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_explorer_redraws_in_a_browser(pages, tmp_path):
    grow = """<script>
        byId("size").value = 7;
        document.dispatchEvent(new Event("input"));
        document.querySelectorAll("script").forEach((script) => script.remove());
    </script>"""
    page = tmp_path / "explorer.html"
    page.write_text(pages["explorer.html"] + grow, encoding="utf-8")
    offline = "background-networking", "component-update", "sync", "quic"
    flags = ["--headless", "--disable-gpu", "--no-first-run", *(f"--disable-{x}" for x in offline)]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}", "--dump-dom", page.as_uri()]
    drawn = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout
    tags, text = parsed(drawn.decode())
    assert re.findall(r"Pads .*?after", text) == ["Pads 1 before and 1 after"] * 2
    assert "they agree" in text
    classes = [attributes.get("class", "").split() for tag, attributes in tags if tag == "div"]
    assert sum("cell" in names for names in classes) == 2 * (9 * 9 + 4 * 4)
    assert sum("active" in names for names in classes) == 2 * (3 * 3 + 1)


def torch_windows(cells, kernel, stride, padding):
    return torch.conv1d(cells, torch.eye(kernel)[:, None], None, stride, padding).T


def keras_windows(cells, kernel, stride, padding):
    picks = np.eye(kernel, dtype="float32")[:, None]
    return keras.ops.conv(cells.numpy()[..., None], picks, stride, padding)[0].numpy()


@pytest.mark.filterwarnings("ignore:Using padding=.same. with even kernel")  # it is about speed
@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_the_explorer_draws_the_cells_that_the_framework_reads(settings, framework):
    """Filter i picks cell i of each window. Cells hold their place plus one, so padding is 0."""
    own = {key: shown for key, shown in settings.items() if key.startswith(framework)}
    assert len(own) >= 240
    for key, shown in own.items():
        size, kernel, stride, padding = (int(w) if w.isdigit() else w for w in key.split()[1:])
        arguments = torch.arange(1.0, size + 1)[None], kernel, stride, padding
        read = torch_windows if framework == "torch" else keras_windows
        if "refusal" not in shown:
            places = np.array(shown["windows"])
            expected = np.where((places >= 0) & (places < size), places + 1, 0)
            assert read(*arguments).tolist() == expected.tolist(), key
            assert -places.min() == shown["padding"][0], key
        elif framework == "torch":
            with pytest.raises(RuntimeError):
                read(*arguments)
        else:
            assert padding == "valid" and kernel > size
