"""Build a model of torchvision, timm or keras.applications by its name."""

import difflib
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

from convtwin.cli.inputs.shapes import Size
from convtwin.cli.specs.syntax import Zoo
from convtwin.cli.tracebacks import describe
from convtwin.layouts.errors import ConvtwinError

_IMAGENET_SIZE = 224
_CLIP_FRAMES = 16


def build(spec: Zoo, pretrained: bool) -> tuple[Any, Size]:
    """The model, and the size of input that it was made for."""
    builders: dict[str, Callable[[Zoo, bool], tuple[Any, Size]]] = {
        "torchvision": _torchvision,
        "timm": _timm,
        "keras": _keras,
    }
    try:
        return builders[spec.home](spec, pretrained)
    except ConvtwinError:
        raise
    except Exception as error:  # a failed download is a bare Exception in Keras
        if not pretrained or isinstance(error, TypeError | ValueError | AssertionError):
            raise ConvtwinError(f"Cannot build {spec.text}: {describe(error)}") from error
        raise ConvtwinError(
            f"Cannot get the pretrained weights of {spec.text}: {describe(error):.300}\n"
            "Check the network, or download them elsewhere and pass --weights FILE. "
            "To go on with random weights, pass --untrained."
        ) from error


def _torchvision(spec: Zoo, pretrained: bool) -> tuple[Any, Size]:
    from torchvision import models

    name = _spelled(spec.name, spec, models.list_models())
    options: dict[str, Any] = {"weights": "DEFAULT" if pretrained else None}
    options["progress"] = sys.stderr.isatty()
    if "weights_backbone" in inspect.signature(models.get_model_builder(name)).parameters:
        options["weights_backbone"] = None
    if name in ("googlenet", "inception_v3"):
        options["init_weights"] = False  # slow, and it warns
    options |= spec.kwargs
    model = models.get_model_builder(name)(*spec.args, **options)
    catalogue = models.get_model_weights(name)
    transforms = catalogue.verify(options["weights"] or "DEFAULT").transforms()
    crop = getattr(transforms, "crop_size", [_IMAGENET_SIZE])
    side = getattr(model, "image_size", crop[0])
    return model, (_CLIP_FRAMES, *crop) if len(crop) == 2 else (side, side)


def _timm(spec: Zoo, pretrained: bool) -> tuple[Any, Size]:
    try:
        import timm
    except ModuleNotFoundError as error:
        raise ConvtwinError(f"{spec.text} needs timm: pip install timm") from error

    name = spec.name
    if ":" not in name:  # else it is on the Hub, or in a folder
        architecture, dot, tag = name.partition(".")
        name = _spelled(architecture, spec, timm.list_models()) + dot + tag
    options = {"pretrained": pretrained, **spec.kwargs}
    model: Any = timm.create_model(name, *spec.args, **options)
    stated = model.pretrained_cfg
    if options["pretrained"] and options.get("num_classes", 0) not in (0, stated["num_classes"]):
        raise ConvtwinError(
            f"{spec.text} has an untrained head, since the pretrained one has "
            f"{stated['num_classes']} classes. Pass --weights FILE, or --untrained."
        )
    size = options.get("img_size", stated["input_size"][1:])
    return model, (size, size) if isinstance(size, int) else tuple(size)


def _keras(spec: Zoo, pretrained: bool) -> tuple[Any, Size]:
    from keras import applications

    name = _spelled(spec.name, spec, (name for name in dir(applications) if name[0].isupper()))
    options = {"weights": "imagenet" if pretrained else None, **spec.kwargs}
    return getattr(applications, name)(*spec.args, **options), (_IMAGENET_SIZE, _IMAGENET_SIZE)


def _spelled(typed: str, spec: Zoo, names: Iterable[str]) -> str:
    known = {name.lower(): name for name in names}
    if typed.lower() in known:
        return known[typed.lower()]
    near = [known[name] for name in difflib.get_close_matches(typed.lower(), known)]
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise ConvtwinError(f"{spec.home} has no model {typed!r}.{hint}")
