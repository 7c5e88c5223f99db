"""`convtwin convert`."""

from pathlib import Path
from typing import Any

import click

from convtwin.cli import options
from convtwin.cli.quiet import start_keras_quietly
from convtwin.cli.screen import results_only, say

# Whoever types one of these expects a file, and would not want a folder of that name.
_OTHER_FORMATS = (
    ".bin .ckpt .h5 .hdf5 .json .npy .npz .onnx .pb .pkl .pt .pth .py .safetensors .tar .tflite .th"
    " .zip"
)


@click.command(epilog="Example: convtwin convert torchvision:resnet18 -o resnet18.keras")
@click.argument("source", help=options.MODELS)
@options.output("FILE|DIR", "A .keras file, or a folder for model.py and its weights.")
@options.opening
@options.untrained
@click.option("--dynamic", is_flag=True, help="Make a port that takes any image size.")
@click.option("--fuse", is_flag=True, help="Make a faster port, for inference only.")
@options.force
def convert(
    source: str,
    output: Path,
    untrained: bool,
    dynamic: bool,
    fuse: bool,
    force: bool,
    **opening: Any,
) -> None:
    """Port a model to the other framework, checking every layer."""
    from convtwin import ConvtwinError
    from convtwin.capture.frameworks import is_keras
    from convtwin.cli.inputs.examples import stated_shapes
    from convtwin.cli.inputs.shapes import spell
    from convtwin.cli.specs.code import is_source
    from convtwin.cli.specs.saving import save
    from convtwin.cli.subjects import Subjects
    from convtwin.files import check_output
    from convtwin.porting.verbs import Options, port, save_source
    from convtwin.progress import announce

    as_file = output.suffix.lower() == ".keras"
    if output.suffix.lower() in _OTHER_FORMATS.split():
        raise ConvtwinError(
            f"Cannot write {output}: a port is a folder with its source and weights, or in Keras "
            f"a .keras file. Pass -o {output.with_suffix('')}"
        )
    check_output(output, force, folder=not as_file)
    with results_only():
        (model,), example = Subjects([source], [untrained], **opening).open()
        if is_keras(model) and as_file:
            raise ConvtwinError(
                f"Cannot write {output}: {source} is a Keras model, so its port is PyTorch, which "
                f"needs a folder for source and weights. Pass -o {output.with_suffix('')}"
            )
        if is_source(output / "model.py"):
            raise ConvtwinError(
                f"Cannot write {output}: the port would replace {output / 'model.py'}, "
                f"which {source} is built from. Choose another folder."
            )
        announce("Porting, and checking each layer...")
        start_keras_quietly()
        written = port(model, example, Options(dynamic, fuse))
        check_output(output, force, folder=not as_file)  # again, since that took a while
        if as_file:
            save(written.model, output)
        else:
            save_source(written, output, overwrite=True)
    if is_keras(model):
        say(f"Ported {source} to PyTorch, with channels first. Every layer agrees.")
    else:
        shapes = " and ".join(map(spell, stated_shapes(written.model)))
        say(f"Ported {source} to Keras, for inputs of {shapes}. Every layer agrees.")
    for note in written.notes:
        say(f"Note: {note}")
    if as_file:
        say(f"Wrote {output}. Open it with keras.saving.load_model.")
    else:
        say(f"Wrote {output / 'model.py'} and its weights. Its load() returns the model.")
