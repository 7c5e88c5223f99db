"""Draw pitfalls.png, beside this file, by running lessons on a picture made of simple shapes."""

from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from convtwin.lessons import blocks, catalogue

# For each title: a lesson, the title of a panel in it, and which of the panels with that title.
MISTAKES = {
    "reshape for\ntranspose": ("layouts", "Wrong port", 0),
    "BGR for RGB": ("input-pixels", "BGR", 0),
    "depth_to_space\nfor pixel_shuffle": ("resize-shuffle", "Wrong port", 1),
    "dropout left on": ("training-mode", "Wrong port", 0),
    '"same" for padding=1\n(the error)': ("same-padding", "Difference", 0),
}


def house() -> Image.Image:
    image = Image.new("RGB", (384, 384), "#8ecdf5")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 290, 384, 384), "#3f9b4f")
    draw.ellipse((272, 28, 356, 112), "#ffd23c")
    draw.rectangle((70, 180, 260, 325), "#fdf3dc")
    draw.polygon([(45, 180), (165, 70), (285, 180)], "#d8382b")
    draw.rectangle((100, 235, 150, 325), "#6b3f22")
    draw.rectangle((182, 215, 232, 265), "#27508f")
    return image


def panel(lesson: str, title: str, number: int) -> Image.Image:
    figures = (b for b in catalogue.find(lesson).run(house()) if isinstance(b, blocks.Figure))
    return [p for figure in figures for p in figure.panels if p.title == title][number].image


if __name__ == "__main__":
    images = {"the picture": house(), **{t: panel(*place) for t, place in MISTAKES.items()}}
    figure = Figure(figsize=(10, 2.1))
    figure.subplots_adjust(left=0.01, right=0.99, bottom=0.02, top=0.8, wspace=0.06)
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        axes.imshow(image, interpolation="nearest")
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    figure.savefig(Path(__file__).with_name("pitfalls.png"), dpi=100, metadata={"Software": None})
