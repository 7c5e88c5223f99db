"""What is in each zoo, and how one of its models is built and tried."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import torch
import torchvision

import convtwin
from benchmarks.zoo import keras_side, torch_side
from benchmarks.zoo.judging import Result, images, judge
from benchmarks.zoo.keras_side import KerasSide
from benchmarks.zoo.torch_side import TorchSide, channels_first

TIMM_SAMPLE = 100
TIMM_PARAMETERS = 50_000_000

# The giants, which get a smaller input than their own.
_SMALLER = {
    **dict.fromkeys(["convnext_large", "regnet_y_128gf", "vit_l_16", "vit_l_32"], 64),
    "vit_h_14": 56,
    **dict.fromkeys(["ConvNeXtLarge", "ConvNeXtXLarge", "NASNetLarge"], 96),
    **dict.fromkeys(["EfficientNetB5", "EfficientNetB6", "EfficientNetB7"], 96),
    **dict.fromkeys(["EfficientNetV2M", "EfficientNetV2L"], 96),
}


def try_torch(module: torch.nn.Module, shape: tuple[int, ...]) -> Result:
    """`shape` is that of one image, channels last."""
    example, fresh = channels_first(images(1, shape, seed=0)), images(3, shape, seed=1)
    torch_side.randomise(module, channels_first(fresh))
    return judge(
        TorchSide(module),
        lambda: KerasSide(convtwin.to_keras(module, example)),
        fresh,
        sum(parameter.numel() for parameter in module.parameters()),
    )


def try_keras(model: Any, shape: tuple[int, ...]) -> Result:
    scalers = keras.layers.Rescaling | keras.layers.Normalization
    takes_bytes = any(isinstance(layer, scalers) for layer in model._flatten_layers())
    centre, spread = (128, 50) if takes_bytes else (0, 1)
    example, fresh = (centre + spread * images(count, shape, seed=count) for count in (1, 3))
    keras_side.randomise(model, fresh)
    return judge(
        KerasSide(model),
        lambda: TorchSide(convtwin.to_torch(model, example)),
        fresh,
        model.count_params(),
    )


def try_torchvision(name: str, size: int | None = None) -> Result:
    size = size or _SMALLER.get(name, 299 if name == "inception_v3" else 224)
    options: dict[str, Any] = {}
    if name.startswith("vit"):
        options["image_size"] = size
    elif name in ("googlenet", "inception_v3"):
        options.update(init_weights=False, transform_input=True)
    elif name in torchvision.models.list_models(torchvision.models.segmentation):
        options["weights_backbone"] = None
    return try_torch(torchvision.models.get_model(name, **options), (size, size, 3))


def try_application(name: str, size: int | None = None) -> Result:
    size = size or _SMALLER.get(name)
    shape = size and (size, size, 3)
    model = getattr(keras.applications, name)(
        weights=None, input_shape=shape, classifier_activation=None
    )
    return try_keras(model, tuple(n or 224 for n in model.input_shape[1:]))


def try_timm(name: str) -> Result:
    import timm

    module: Any = timm.create_model(name)
    channels, *space = module.pretrained_cfg["input_size"]
    space = [256, 256] if name.startswith("sam2_") else space  # their own is 896 or 1024
    return try_torch(module, (*space, channels))


def _applications(seed: int) -> list[str]:
    return [name for name in dir(keras.applications) if name[0].isupper()]


def _timm_sample(seed: int) -> list[str]:
    """One model of each family in turn, until the sample is full."""
    import timm

    def is_small(name: str) -> bool:
        with torch.device("meta"):
            return sum(p.numel() for p in timm.create_model(name).parameters()) < TIMM_PARAMETERS

    draw = random.Random(seed)
    families = [timm.list_models(module=family) for family in sorted(timm.list_modules())]
    draw.shuffle(families)
    queues = [filter(is_small, draw.sample(names, len(names))) for names in families]
    sample: list[str] = []
    while len(sample) < TIMM_SAMPLE:
        queue = queues.pop(0)
        if name := next(queue, None):
            sample.append(name)
            queues.append(queue)
    return sorted(sample)


@dataclass(frozen=True)
class Zoo:
    title: str
    names: Callable[[int], list[str]]
    attempt: Callable[[str], Result]
    sampled: bool = False


def _listed(module: Any) -> Callable[[int], list[str]]:
    return lambda seed: torchvision.models.list_models(module)


ZOOS = {
    "torchvision": Zoo(
        "torchvision classifiers to Keras", _listed(torchvision.models), try_torchvision
    ),
    "segmentation": Zoo(
        "torchvision segmentation models to Keras",
        _listed(torchvision.models.segmentation),
        try_torchvision,
    ),
    "keras": Zoo("keras.applications to PyTorch", _applications, try_application),
    "timm": Zoo("timm models to Keras", _timm_sample, try_timm, sampled=True),
}
