"""The MNIST twins, trained on the spot on scikit-learn's small digits, once for all lessons."""

from functools import cache

from torch import nn

from convtwin.lessons.blocks import Credit
from convtwin.lessons.seeding import seeded
from convtwin.models.data import Images, small_digits
from convtwin.models.recipe import Recipe
from convtwin.models.torch_training import train_steps
from convtwin.progress import track

CREDIT = Credit(
    "Digits: E. Alpaydin and C. Kaynak, Optical Recognition of Handwritten Digits (UCI), "
    "as shipped with scikit-learn, enlarged from 8x8 and framed to 28x28."
)
RECIPE = Recipe(epochs=4, batch_size=32)


@cache
def held_out() -> Images:
    return small_digits()[1]


@cache
def trained(twin: type[nn.Module]) -> nn.Module:
    """In evaluation mode. Lessons share it, so copy it before changing it."""
    train, _ = small_digits()
    with seeded():
        model = twin()
        steps = train_steps(model, train, RECIPE)
        list(track(steps, f"Training {twin.__name__}", RECIPE.steps(train)))
    return model.eval()
