"""The files of a run. None appears until all have been written."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from convtwin.files import check_output, writing
from convtwin.models.choices import Framework
from convtwin.models.data import Images
from convtwin.training import figures
from convtwin.training.history import Epoch
from convtwin.training.settings import Settings
from convtwin.training.twins import Twin

_HISTORY, _CURVES, _PREDICTIONS = "history.json", "curves.png", "predictions.png"


def file_names(settings: Settings) -> list[str]:
    models = [_model_file(settings, framework) for framework in settings.frameworks]
    return [*models, _HISTORY, _CURVES, _PREDICTIONS]


def check_folder(folder: Path, settings: Settings, force: bool) -> None:
    """Raise if the run could not be written. Files of other names may be there, and stay."""
    check_output(folder, force=True, folder=True)
    for name in file_names(settings):
        check_output(folder / name, force)


def write_run(
    folder: Path, settings: Settings, histories: Mapping[Twin, Sequence[Epoch]], test: Images
) -> None:
    titled = {twin.title: epochs for twin, epochs in histories.items()}
    predicted = {title: epochs[-1].predicted for title, epochs in titled.items()}
    with writing(folder) as draft:
        draft.mkdir()
        for twin in histories:
            twin.save(draft / _model_file(settings, twin.framework))
        (draft / _HISTORY).write_text(_history_json(settings, histories))
        figures.curves(settings.title, titled).savefig(draft / _CURVES)
        figures.predictions(settings.data_set, test, predicted).savefig(draft / _PREDICTIONS)


def _model_file(settings: Settings, framework: Framework) -> str:
    return settings.name + {"torch": ".pt", "keras": ".keras"}[framework]


def _history_json(settings: Settings, histories: Mapping[Twin, Sequence[Epoch]]) -> str:
    data_set = settings.data_set
    record: dict[str, object] = {
        "model": settings.name,
        "classes": data_set.classes,
        "normalisation": {"mean": data_set.mean, "deviation": data_set.deviation},
        "recipe": asdict(settings.recipe),
    }
    for twin, epochs in histories.items():
        record[twin.framework] = {
            "loss": [epoch.train.loss for epoch in epochs],
            "accuracy": [epoch.train.accuracy for epoch in epochs],
            "test_loss": [epoch.test.loss for epoch in epochs],
            "test_accuracy": [epoch.test.accuracy for epoch in epochs],
            "seconds": [epoch.seconds for epoch in epochs],
            "batch_loss": [batch.loss for epoch in epochs for batch in epoch.batches],
            "batch_accuracy": [batch.accuracy for epoch in epochs for batch in epoch.batches],
        }
    return json.dumps(record, indent=1) + "\n"
