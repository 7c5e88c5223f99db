"""What holds for every lesson."""

import inspect
import io

import numpy as np
import pytest
from PIL import Image
from rich.console import Console

from convtwin.lessons import catalogue, terminal
from convtwin.lessons.blocks import Code, Credit, Figure, Measure, SeeAlso
from convtwin.lessons.catalogue import LESSONS
from convtwin.lessons.panels import colour, mosaic, numbers, signed
from convtwin.lessons.photos import Photo
from convtwin.reports.model import Cause, Finding, Report

every_lesson = pytest.mark.parametrize("name", [lesson.name for lesson in LESSONS])


def printed(blocks, **options):
    console = Console(file=io.StringIO(), width=80, **options)
    terminal.show_lesson(console, "Title", blocks)
    return console.file.getvalue()


@every_lesson
def test_the_code_shown_is_code_that_ran(course, name):
    taught, called = course
    shown = taught[name].of(Code)
    assert shown
    for code in shown:
        members = vars(code.runs).values() if inspect.isclass(code.runs) else [code.runs]
        functions = {member.__code__ for member in members if inspect.isfunction(member)}
        assert functions and functions <= called, code.label


@pytest.mark.parametrize("name", [x.name for x in LESSONS if x.section == "pitfalls"])
def test_a_pitfall_shows_wrong_code_damage_diagnosis_and_right_code(taught, name):
    lesson = taught[name]
    assert {"wrong", "right"} <= {code.tone for code in lesson.of(Code)}
    assert {"wrong", "right"} <= {measure.tone for measure in lesson.of(Measure)}
    assert lesson.of(Figure)
    assert not all(report.ok for report in lesson.of(Report))


@pytest.mark.parametrize("cause", Cause)
def test_the_lesson_of_a_cause_makes_it_happen(taught, cause):
    name = Finding(cause, "", "", ("", ""), "", "", ("", "")).lesson
    assert any(cause in causes for causes in taught[name].causes)


@every_lesson
def test_a_lesson_fits_a_plain_terminal_and_names_lessons_that_exist(taught, name):
    text = printed(taught[name].blocks, color_system=None)
    assert max(map(len, text.splitlines())) <= 80
    assert not {"\x1b", "▀", "…"} & set(text)
    others = {other for block in taught[name].of(SeeAlso) for other in block.lessons}
    assert others <= set(taught) - {name}


def test_a_terminal_cell_shows_two_pixels():
    pixels = np.zeros((3, 2, 38))
    pixels[0, 0] = pixels[2, 1] = 1
    figure = Figure("Caption", [colour("Flag", pixels)])
    text = printed([figure], color_system="truecolor", force_terminal=True, no_color=False)
    assert text.count("\x1b[38;2;255;0;0;48;2;0;0;255m▀") == 38


def test_without_colour_zero_is_blank_and_marks_are_brackets():
    cells = np.tile([-1.0] * 19 + [0.0] * 19, (2, 1))
    figure = Figure("Caption", [signed("Map", cells), numbers("Row", [1, 2], [1, 0])])
    lines = [line.rstrip() for line in printed([figure], color_system=None).splitlines()]
    (shades,) = lines[lines.index("Map") + 1 : lines.index("-1 to 1")]
    assert len(shades) == 19
    assert "[1] 2" in lines


@pytest.mark.parametrize("name", [lesson.name for lesson in LESSONS if lesson.photo])
def test_a_lesson_survives_one_black_pixel_and_credits_only_its_own_photograph(taught, name):
    blocks = list(catalogue.find(name).run(Image.new("1", (1, 1))))
    assert len(blocks) == len(taught[name].blocks) - 1
    assert all(np.isfinite(block.value) for block in blocks if isinstance(block, Measure))
    assert "CC BY" not in printed(blocks, color_system=None)
    assert any("CC BY" in credit.text for credit in taught[name].of(Credit))


def test_a_mosaic_tiles_maps_in_reading_order_each_scaled_to_its_peak():
    maps = np.array([[[2, 4]], [[0, 0]], [[8, 2]], [[0, 5]]])
    assert mosaic(maps, 2).tolist() == [[0.5, 1, 1, 0, 0], [1] * 5, [1, 0.25, 1, 0, 1]]


def test_a_photo_is_its_central_square_with_the_channels_first():
    image = Image.new("RGB", (30, 10), "blue")
    image.paste("red", (10, 0, 20, 10))
    batch = Photo(image).colour(4)
    assert batch.shape == (1, 3, 4, 4)
    assert batch.mean((0, 2, 3)).tolist() == [1, 0, 0]
