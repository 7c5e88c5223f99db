"""The README and the pages of docs/: their examples run, their links lead somewhere, and their
generated parts are current. A new page, or a new example, needs nothing here.
"""

import doctest
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from markdown_it import MarkdownIt

import convtwin
from convtwin.backends.rewrites import REWRITES
from support import command_line

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = {path.name: path for path in [*ROOT.glob("*.md"), *DOCS.glob("*.md")]}
GENERATOR = runpy.run_path(str(DOCS / "generate.py"))


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, language):
    tokens = MarkdownIt().parse(text_of(page))
    return [token for token in tokens if token.type == "fence" and token.info == language]


def run_python(page, names):
    """In order and in one namespace. A block with prompts must also print what it shows."""
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    for block in blocks(page, "python"):
        path, line = str(PAGES[page]), block.map[0] + 1
        if block.content.startswith(">>>"):
            session = doctest.DocTestParser().get_doctest(block.content, {}, page, path, line)
            session.globs = names
            assert not runner.run(session, clear_globs=False).failed
        else:
            exec(compile("\n" * line + block.content, path, "exec"), names)  # true line numbers


# What a page takes for granted. Each yields the names that it needs, and then checks the outcome.


def without_the_download(monkeypatch):
    import torchvision

    weights = torchvision.models.resnet18().state_dict()
    monkeypatch.setattr(
        torchvision.models.ResNet18_Weights, "get_state_dict", lambda *_, **k: weights
    )
    yield (names := {})
    assert names["model"].input_shape == (None, 224, 224, 3)
    assert Path("resnet18.keras").exists()


def with_saved_files(monkeypatch):
    import keras
    import torch

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    for name in ("old_model.h5", "weights.h5"):
        model.save(name)
    Path("model.json").write_text(model.to_json())
    raw, ema = (torch.nn.Linear(2, 1).state_dict() for _ in range(2))
    torch.save({"state_dict": raw, "ema": ema}, "last.ckpt")
    yield (names := {"convtwin": convtwin, "MyNet": lambda: torch.nn.Linear(2, 1)})
    assert np.array_equal(names["model"].get_weights()[0], model.get_weights()[0])
    assert names["module"].weight.equal(ema["weight"])


def with_a_few_digits(monkeypatch):
    from convtwin.models import sources
    from convtwin.models.data import Images

    digits = Images(np.zeros((4, 28, 28, 1), np.float32), np.arange(4))
    monkeypatch.setattr(sources, "load", lambda _: (digits, digits))
    yield (names := {})
    assert len(names["scores"]) == 2


def with_a_picture(monkeypatch):
    from PIL import Image

    from convtwin.lessons.photos import Photo

    Image.new("RGB", (8, 8), "red").save("me.jpg")
    yield (names := {})
    *_, mean = names["teach"](Photo(Image.new("L", (4, 4))))
    assert mean.value == 1


def as_it_is(monkeypatch):
    yield {}


SETTINGS = {
    "README.md": without_the_download,
    "lessons.md": with_a_picture,
    "loading.md": with_saved_files,
    "twins.md": with_a_few_digits,
}


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """An empty working folder, and no trace of what an example registers or imports from it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(REWRITES):
        yield


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # Keras, saving
@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page, "python")))
def test_python_examples_run(page, elsewhere, monkeypatch):
    for names in SETTINGS.get(page, as_it_is)(monkeypatch):
        names["__name__"] = "manual"
        run_python(page, names)


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
def test_command_line_examples_run(elsewhere):
    import torch

    Path("net.py").write_text(command_line.NET)
    Path("twin.py").write_text(command_line.TWIN)
    torch.save(runpy.run_path("net.py")["Net"]().state_dict(), "net.pt")
    images = np.zeros((2, 8, 12, 3), np.uint8)
    np.save("images.npy", images)
    np.savez("data.npz", images=images, labels=np.arange(2))

    script = "".join(block.content for block in blocks("command-line.md", "sh"))
    lines = re.findall(r"^convtwin ([^#\n]+)$", script, re.MULTILINE)  # a comment marks a download
    commands = {line.split()[0] for line in lines}
    assert commands == {"convert", "transfer", "compare", "inspect", "layout"}
    for line in lines:
        assert command_line.run(line).stdout


def test_the_example_of_adding_an_operation_works(tmp_path):
    package = shutil.copytree(ROOT / "src/convtwin", tmp_path / "convtwin")
    for folder in ("backends", "layouts"):
        shutil.copytree(ROOT / folder, package / folder)
    (diff,) = blocks("architecture.md", "diff")
    for name, line, added in re.findall(r"--- (.*)\n (.*\n)\+(.*\n)", diff.content):
        text = (package / name).read_text(encoding="utf-8")
        (package / name).write_text(text.replace(line, line + added), encoding="utf-8")
    script = """
import convtwin, torch
module, x = torch.nn.Module(), torch.rand(2, 5) - 0.5
module.forward = lambda x: torch.erfinv(x)
assert torch.allclose(convtwin.to_torch(convtwin.to_keras(module, x))(x), x.erfinv())
convtwin.testing.assert_matches_reference(module, x)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


@pytest.mark.parametrize("page", GENERATOR["PAGES"], ids=lambda page: page.name)
def test_generated_parts_are_current(page):
    assert text_of(page.name) == GENERATOR["current"](page), "Run: python docs/generate.py"


def test_the_api_page_has_every_public_module():
    modules = [n for n in convtwin.__all__ if isinstance(getattr(convtwin, n), type(convtwin))]
    assert modules and all(f"<!-- convtwin.{name} -->" in text_of("api.md") for name in modules)


def test_the_manual_lists_every_lesson():
    from convtwin.lessons.catalogue import LESSONS

    for lesson in LESSONS:
        assert f"\n| `{lesson.name}`{' *' * bool(lesson.photo)} |" in text_of("lessons.md")


def test_every_link_leads_to_a_file_and_heading_and_the_readme_links_every_page():
    for page, path in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text_of(page)):
            target = path.parent / file if file else path
            assert target.exists(), f"{page} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page} links to {file}#{anchor}"
    assert all(f"(docs/{path.name}" in text_of("README.md") for path in DOCS.glob("*.md"))
