"""A model with side inputs, which come before the batch and outnumber its inputs."""

import torch
from torch import nn
from torch.nn import functional as fn


def summed(m, anchors, targets, x):
    return fn.mse_loss(m.layers(x), x) + 0.1 * fn.mse_loss(m.layers(anchors), targets)


class Anchored(nn.Module):
    def __init__(self, loss=summed):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 3))
        self.loss = loss

    def forward(self, anchors, targets, x):
        return self.loss(self, anchors, targets, x)


def anchored_batch(rows, anchors):
    generator = torch.Generator().manual_seed(0)
    sizes = {"anchors": anchors, "targets": anchors, "x": rows}
    return {name: torch.randn(size, 3, generator=generator) for name, size in sizes.items()}
