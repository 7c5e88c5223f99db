"""The fixed 3x3 kernels of the lessons."""

import torch

from convtwin.models.edges import EDGE_KERNELS

VERTICAL_EDGES = torch.tensor(EDGE_KERNELS["vertical"])
HORIZONTAL_EDGES = torch.tensor(EDGE_KERNELS["horizontal"])
GAUSSIAN = torch.tensor([[1, 2, 1], [2, 4, 2], [1, 2, 1]]) / 16
