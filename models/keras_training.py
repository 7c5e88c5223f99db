"""Train and run a Keras classifier."""

from collections.abc import Iterator

import keras
import numpy as np
from numpy.typing import NDArray

from convtwin.models.data import Images, Score
from convtwin.models.recipe import Recipe


def train_steps(model: keras.Model, data: Images, recipe: Recipe) -> Iterator[Score]:
    """Train on one batch after another, and yield the score of each."""
    # Compiling the model itself would save it with an optimizer whose rate has fallen to zero.
    trainer = keras.Sequential([model])
    optimizer = keras.optimizers.Adam(epsilon=1e-8)  # PyTorch's default
    trainer.compile(
        optimizer,
        keras.losses.CategoricalCrossentropy(
            from_logits=True, label_smoothing=recipe.label_smoothing
        ),
        metrics=[keras.metrics.CategoricalCrossentropy(from_logits=True), "categorical_accuracy"],
    )
    for batch, rate in recipe.schedule(data):
        optimizer.learning_rate = rate
        one_hot = np.eye(model.output_shape[-1], dtype=np.float32)[batch.labels]
        logs = trainer.train_on_batch(batch.nhwc, one_hot, return_dict=True)
        yield Score(logs["categorical_crossentropy"], logs["categorical_accuracy"], len(batch))


def predict(model: keras.Model, data: Images, batch_size: int = 128) -> NDArray[np.float32]:
    """The model's logits in inference mode."""
    return model.predict(data.nhwc, batch_size, verbose=0)
