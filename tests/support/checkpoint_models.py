"""The PyTorch architectures of the public checkpoints, which hold weights only."""

import itertools

import torch
from torch import nn
from torch.nn import functional as F


class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 6, 3), nn.Conv2d(6, 16, 3)
        self.fc1, self.fc2, self.fc3 = nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        x = F.relu(self.fc2(F.relu(self.fc1(x.view(-1, 400)))))
        return F.log_softmax(self.fc3(x), dim=1)


class ResidualBlock(nn.Module):
    def __init__(self, before, width):
        super().__init__()
        self.added = (width - before) // 2
        self.conv1 = nn.Conv2d(before, width, 3, width // before, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)

    def forward(self, x):
        y = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        if self.added:
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added, self.added))
        return F.relu(y + x)


class ResNet20(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(*(ResidualBlock(n, width) for n in (before, width, width)))
            for before, width in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x):
        x = self.layer3(self.layer2(self.layer1(F.relu(self.bn1(self.conv1(x))))))
        return self.linear(F.avg_pool2d(x, x.size(3)).flatten(1))


class Stages(nn.Module):
    """The trunk of each MTCNN network: stages of (width, kernel, pool window or None)."""

    def __init__(self, *stages):
        super().__init__()
        self.windows, before = [window for *_, window in stages], 3
        for number, (width, kernel, _) in enumerate(stages, 1):
            self.add_module(f"conv{number}", nn.Conv2d(before, width, kernel))
            self.add_module(f"prelu{number}", nn.PReLU(width))
            before = width

    def features(self, x):
        for number, window in enumerate(self.windows, 1):
            x = getattr(self, f"prelu{number}")(getattr(self, f"conv{number}")(x))
            x = F.max_pool2d(x, window, 2, ceil_mode=True) if window else x
        return x

    def flat_features(self, x):
        return self.features(x).permute(0, 3, 2, 1).contiguous().view(x.shape[0], -1)


class PNet(Stages):
    def __init__(self):
        super().__init__((10, 3, 2), (16, 3, None), (32, 3, None))
        self.conv4_1, self.conv4_2 = nn.Conv2d(32, 2, 1), nn.Conv2d(32, 4, 1)

    def forward(self, x):
        x = self.features(x)
        return self.conv4_2(x), self.conv4_1(x).softmax(1)


class RNet(Stages):
    def __init__(self):
        super().__init__((28, 3, 3), (48, 3, 3), (64, 2, None))
        self.dense4, self.prelu4 = nn.Linear(576, 128), nn.PReLU(128)
        self.dense5_1, self.dense5_2 = nn.Linear(128, 2), nn.Linear(128, 4)

    def forward(self, x):
        x = self.prelu4(self.dense4(self.flat_features(x)))
        return self.dense5_2(x), self.dense5_1(x).softmax(1)


class ONet(Stages):
    def __init__(self):
        super().__init__((32, 3, 3), (64, 3, 3), (64, 3, 2), (128, 2, None))
        self.dense5, self.prelu5 = nn.Linear(1152, 256), nn.PReLU(256)
        self.dense6_1, self.dense6_2, self.dense6_3 = (nn.Linear(256, n) for n in (2, 4, 10))

    def forward(self, x):
        x = self.prelu5(self.dense5(self.flat_features(x)))
        return self.dense6_2(x), self.dense6_3(x), self.dense6_1(x).softmax(1)


class BlazeBlock(nn.Module):
    def __init__(self, before, width, stride):
        super().__init__()
        self.stride, self.added = stride, width - before
        self.convs = nn.Sequential(
            nn.Conv2d(before, before, 3, stride, 2 - stride, groups=before),
            nn.Conv2d(before, width, 1),
        )

    def forward(self, x):
        skip = x
        if self.stride == 2:
            x, skip = F.pad(x, (0, 2, 0, 2)), F.max_pool2d(x, 2)
        if self.added:
            skip = F.pad(skip, (0, 0, 0, 0, 0, self.added))
        return F.relu(self.convs(x) + skip)


class BlazeFace(nn.Module):
    def __init__(self):
        super().__init__()
        widths = (24, 24, 28, 32, 36, 42, 48, 56, 64, 72, 80, 88, 96, 96, 96, 96, 96)
        blocks = [
            BlazeBlock(before, width, 2 if before in (28, 42, 88) else 1)
            for before, width in itertools.pairwise(widths)
        ]
        self.backbone1 = nn.Sequential(nn.Conv2d(3, 24, 5, 2), nn.ReLU(), *blocks[:11])
        self.backbone2 = nn.Sequential(*blocks[11:])
        self.classifier_8, self.regressor_8 = nn.Conv2d(88, 2, 1), nn.Conv2d(88, 32, 1)
        self.classifier_16, self.regressor_16 = nn.Conv2d(96, 6, 1), nn.Conv2d(96, 96, 1)

    def forward(self, x):
        fine = self.backbone1(F.pad(x, (1, 2, 1, 2)))
        coarse = self.backbone2(fine)

        def anchors(size, *maps):
            return torch.cat([m.permute(0, 2, 3, 1).reshape(len(x), -1, size) for m in maps], 1)

        return [
            anchors(16, self.regressor_8(fine), self.regressor_16(coarse)),
            anchors(1, self.classifier_8(fine), self.classifier_16(coarse)),
        ]
