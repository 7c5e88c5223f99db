"""One small model of each family. `python -m benchmarks.zoo keras` tries them all."""

import pytest

from benchmarks.zoo.zoos import try_application

SIZES = {
    "MobileNet": 33,
    "MobileNetV2": 33,
    "MobileNetV3Small": 34,
    "EfficientNetB0": 35,
    "EfficientNetV2B0": 36,
    "ResNet50": 37,
    "ResNet50V2": 32,
    "DenseNet121": 32,
    "ConvNeXtTiny": 32,
    "VGG16": 32,
    "Xception": 71,
    "InceptionV3": 75,
    "InceptionResNetV2": 75,
    "NASNetMobile": 33,
}


@pytest.mark.parametrize("name", SIZES)
def test_application_converts(name):
    result = try_application(name, SIZES[name])
    assert result.status == "converted", result.detail
    # ConvNeXt normalises and mixes over the last axis.
    assert result.transposes == 0 or name == "ConvNeXtTiny"
