import subprocess
import sys

import pytest
from click.testing import CliRunner
from PIL import Image

from convtwin.cli.commands import app
from convtwin.lessons import catalogue
from convtwin.lessons.catalogue import LESSONS


def learn(*arguments):
    return CliRunner().invoke(app, ["learn", *map(str, arguments)])


def test_listing_loads_no_framework():
    script = (
        "import sys; from convtwin.cli.commands import app; app(['learn'], standalone_mode=False);"
        "assert not {'torch', 'keras', 'tensorflow'} & set(sys.modules)"
    )
    listed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert all(lesson.name.encode() in listed for lesson in LESSONS)


def test_a_lesson_runs_on_the_users_picture(tmp_path):
    Image.new("RGB", (50, 20), "red").save(tmp_path / "red.png")
    result = learn("input-pixels", "--image", tmp_path / "red.png")
    assert result.exit_code == 0
    # Pure red gives 1 in RGB and -0.75 in BGR.
    assert "wrong port: 1.8 (the original's values reach 1)" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["poolin"], "Did you mean pooling?"),
        (["pooling", "--image", "absent.png"], "Cannot read absent.png"),
        (["cnn-vs-mlp", "--image", "x.png"], "--image"),
        (["cnn-vs-mlp", "--image", "x.png", "--html", "x.html"], "--image"),
        (["--image", "x.png"], "--image"),
        (["pooling", "--html", "site"], "leave out NAME"),
    ],
)
def test_bad_input_is_explained(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = learn(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_one_lesson_is_written_as_a_page_with_no_links(tmp_path):
    page = tmp_path / "handout.html"
    assert learn("filters", "--html", page).exit_code == 0
    html = page.read_text(encoding="utf-8")
    assert "<h1>Filters, channels and ReLU</h1>" in html and "<img" in html
    assert "href" not in html
    assert "--force" in learn("filters", "--html", page).stderr


def test_a_site_replaces_nothing_without_force_and_never_other_files(tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue.Lesson, "run", lambda *_: ["A short lesson."])
    for name in ("index.html", "notes.txt"):
        (tmp_path / name).write_text("mine")
    refused = learn("--html", tmp_path)
    assert refused.exit_code == 2 and "--force" in refused.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]

    assert learn("--html", tmp_path, "--force").exit_code == 0
    assert "pooling.html" in (tmp_path / "index.html").read_text(encoding="utf-8")
    assert (tmp_path / "notes.txt").read_text() == "mine"
