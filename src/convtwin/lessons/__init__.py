"""Lessons on convolution and on porting, whose numbers and pictures are computed on the spot."""

from convtwin.lessons.handout import Handout, learn
from convtwin.lessons.own_model import feature_maps

__all__ = ["Handout", "feature_maps", "learn"]
