"""The twins in PyTorch. Images are (batch, channels, height, width); classifiers give logits."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from convtwin.models.edges import EDGE_KERNELS, Direction


class MnistCNN(nn.Module):
    """Two convolution blocks with batch normalisation, for 1x28x28 digits."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, kernel_size=3, padding=1)
        self.bn1 = nn.BatchNorm2d(32)
        self.conv2 = nn.Conv2d(32, 64, kernel_size=3, padding=1)
        self.bn2 = nn.BatchNorm2d(64)
        self.pool = nn.MaxPool2d(2)
        self.fc1 = nn.Linear(64 * 7 * 7, 128)
        self.dropout = nn.Dropout(0.25)
        self.fc2 = nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool(F.relu(self.bn1(self.conv1(x))))  # 32x14x14
        x = self.pool(F.relu(self.bn2(self.conv2(x))))  # 64x7x7
        x = torch.flatten(x, 1)
        x = self.dropout(F.relu(self.fc1(x)))
        x = self.fc2(x)
        return x


class Cifar10CNN(nn.Module):
    """Two plain convolution blocks, for 3x32x32 photographs."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 32, kernel_size=3, padding=1)
        self.conv2 = nn.Conv2d(32, 64, kernel_size=3, padding=1)
        self.pool = nn.MaxPool2d(2)
        self.fc1 = nn.Linear(64 * 8 * 8, 512)
        self.fc2 = nn.Linear(512, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool(F.relu(self.conv1(x)))  # 32x16x16
        x = self.pool(F.relu(self.conv2(x)))  # 64x8x8
        x = x.reshape(-1, 64 * 8 * 8)
        x = F.relu(self.fc1(x))
        x = self.fc2(x)
        return x


class MnistMLP(nn.Sequential):
    """The baseline for 1x28x28 digits: it does not know which pixels are neighbours."""

    def __init__(self) -> None:
        super().__init__(
            nn.Flatten(),
            nn.Linear(28 * 28, 512),
            nn.ReLU(),
            nn.Linear(512, 10),
        )


class Cifar10MLP(nn.Sequential):
    """The same baseline for 3x32x32 photographs."""

    def __init__(self) -> None:
        super().__init__(
            nn.Flatten(),
            nn.Linear(3 * 32 * 32, 512),
            nn.ReLU(),
            nn.Linear(512, 10),
        )


class EdgeFilter(nn.Module):
    """A fixed 3x3 edge kernel over a grey image of any size."""

    def __init__(self, direction: Direction = "vertical") -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 1, kernel_size=3, bias=False).requires_grad_(False)
        # The weight is (out, in, height, width).
        self.conv.weight[0, 0] = torch.from_numpy(EDGE_KERNELS[direction])

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return x


CLASSIFIERS: dict[str, type[nn.Module]] = {
    "mnist_cnn": MnistCNN,
    "mnist_mlp": MnistMLP,
    "cifar10_cnn": Cifar10CNN,
    "cifar10_mlp": Cifar10MLP,
}
