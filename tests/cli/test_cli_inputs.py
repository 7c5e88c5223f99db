import keras
import numpy as np
import pytest
from PIL import Image
from torch import nn

from convtwin import ExampleError
from convtwin.cli.inputs.examples import example_for
from convtwin.cli.inputs.given import read_input
from convtwin.files.images import open_image, pixels
from support.command_line import SHAPE, refused, run

TIMES = "\N{MULTIPLICATION SIGN}"


def example(model, *texts, size=None):
    return example_for(model, list(map(read_input, texts)), size)


@pytest.mark.parametrize(
    "text",
    [
        *("1x3x8x12", "1,3,8,12", "1 3 8 12", "(1, 3, 8, 12)", "[1, 3, 8, 12]", "1X3X8X12"),
        *(TIMES.join(["1", "3", "8", "12"]), "1 x 3 x 8 x 12", "None,3,8,12", "Nx3x8x12"),
        *("-1,3,8,12", "3x8x12", "(3, 8, 12,)", "torch.Size([1, 3, 8, 12])"),
    ],
)
def test_spellings_of_a_shape(net, text):
    assert example(net, text).shape == SHAPE


def test_a_missing_batch_is_added_though_torch_would_run_without():
    assert example(nn.Conv2d(1, 2, 3), "1x8x8").shape == (1, 1, 8, 8)
    assert example(nn.Conv1d(8, 2, 3), "1x8x8").shape == (1, 8, 8)
    assert example(nn.Linear(5, 2), "5").shape == (1, 5)
    assert example(nn.Embedding(5, 2), "1x7:int64").dtype == np.int64


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1x8x12x3", "Pass --input 1x3x8x12"),
        ("8x12x3", "Pass --input 1x3x8x12"),
        ("1x3x20x20", "net.py:12"),
        ("1x3x0x8", "0 cells"),
        ("1x3x99999x99999", "cells"),
        ("None,3,None,None", "--dynamic"),
        ("cat.png", "cat.png is neither a file nor a shape"),
        ("net.pt", "net.pt: it is not an image"),
    ],
)
def test_bad_inputs(net, here, text, cause):
    assert cause in refused(f"inspect net.py:Net --input {text}", here)


def test_a_keras_model_names_its_layout_and_its_inputs(net, here):
    assert "Pass --input 1x8x12x3" in refused("inspect twin.py:build -i 1x3x8x12", here)
    assert "Nx8x12x3" in refused("inspect twin.py:build -i 8x12x3 -i 5", here)
    assert "Pass --input" in refused("inspect net.py:Net", here)


def test_a_wrong_shape_is_not_cut_until_it_fits():
    with pytest.raises(ExampleError, match="Pass --input 1x8x32x32"):
        example(nn.Conv2d(8, 2, 3), "32x32x8")


def test_a_dict_of_keras_inputs_takes_them_in_any_order():
    inputs = {"z": keras.Input((5, 4), name="z"), "a": keras.Input((4,), name="a")}
    model = keras.Model(inputs, keras.ops.mean(inputs["z"], 1) + inputs["a"])
    assert [x.shape for x in example(model, "5x4", "4")] == [(1, 4), (1, 5, 4)]


def test_arrays(net, here):
    data = np.arange(20 * 3 * 8 * 12).reshape(20, 3, 8, 12)
    for array in (data.astype(">f8"), data.astype(np.uint8), data[0]):
        np.save("x.npy", array)
        found = example(net, "x.npy")
        np.testing.assert_array_equal(found, array.reshape(-1, *SHAPE[1:])[:8])
    np.save("x.npy", data[0].transpose(1, 2, 0))
    assert "--from HWC --to CHW" in refused("inspect net.py:Net -i x.npy", here)
    np.save("x.npy", np.array([{}]))
    assert "pickled" in refused("inspect net.py:Net -i x.npy", here)


def test_several_inputs(here):
    (here / "two.py").write_text(
        "from torch import nn\n"
        "class Two(nn.Conv2d):\n"
        "    def forward(self, image, extra):\n"
        "        return super().forward(image).mean((2, 3)) + extra\n"
    )
    printed = run("convert 'two.py:Two(3, 4, 1)' -i 3x6x5 -i 4 --untrained -o two.keras").stdout
    assert "Nx6x5x3 and Nx4" in printed


GREY = np.linspace(0, 255, 8 * 12).round().astype(np.uint8).reshape(8, 12)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("L", "a.png"), ("LA", "a.png"), ("RGBA", "a.PNG"), ("P", "a.gif"), ("CMYK", "a.tif")],
)
def test_image_modes(net, mode, name):
    Image.fromarray(GREY).convert(mode).save(name)
    np.testing.assert_allclose(example(net, name), np.broadcast_to(GREY / 255, SHAPE), atol=1e-6)


def test_sixteen_bits_transparency_and_rotation(here):
    Image.fromarray(GREY.astype(np.uint16) * 257).save("deep.png")
    np.testing.assert_allclose(pixels(open_image(here / "deep.png"))[..., 2], GREY / 255, atol=1e-6)

    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save("clear.png")
    assert (pixels(open_image(here / "clear.png"), 1) == 1).all()

    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(GREY)).save("turned.png", exif=exif)
    upright = pixels(open_image(here / "turned.png"), 1)[..., 0]
    np.testing.assert_allclose(upright, GREY / 255, atol=1e-6)


def test_an_image_takes_the_size_and_channels_of_the_model(net, here):
    Image.new("RGB", (50, 40), "red").save("red.jpg")
    grey = keras.Sequential([keras.Input((6, 7, 1)), keras.layers.Flatten()])
    assert example(grey, "red.jpg").shape == (1, 6, 7, 1)
    assert example(net, "red.jpg", size=(8, 12)).shape == SHAPE
    assert "--size" in refused("inspect net.py:Net -i red.jpg", here)
    run("transfer net.py:Net twin.py:build -w net.pt -i red.jpg -o twin.keras")

    (here / "red.jpg").write_bytes((here / "red.jpg").read_bytes()[:-20])
    with pytest.raises(ExampleError, match=r"red\.jpg.*[Tt]runcated"):
        read_input("red.jpg")


def test_grey_images_may_lack_their_channel_axis(here):
    np.save("digits.npy", np.ones((20, 6, 5), "uint8"))
    assert example(nn.Conv2d(1, 2, 3), "digits.npy").shape == (8, 1, 6, 5)
    model = keras.Sequential([keras.Input((6, 5, 1)), keras.layers.Conv2D(2, 3)])
    assert example(model, "digits.npy").shape == (8, 6, 5, 1)


def test_a_label_for_each_sample_is_not_taken_for_a_row():
    class Labelled(nn.Embedding):
        def forward(self, x, labels):
            return x + super().forward(labels)

    assert [x.shape for x in example(Labelled(5, 3), "1x3", "1:int64")] == [(1, 3), (1,)]
