"""A model whose outputs are written down in advance, for the Recorder's tests."""

import numpy as np
import torch

from pcbias import Data, Recorder


class Scripted(torch.nn.Module):
    """Gives example i, whose input is [i], `last(table[epoch, i])`."""

    def __init__(self, table, last=lambda z: z):
        super().__init__()
        self.table, self.last, self.epoch = torch.as_tensor(table).float(), last, 0

    def forward(self, x):
        return self.last(self.table[self.epoch, x[:, 0].long()])


def play(model, y, store, **options):
    """Record each epoch of a scripted model."""
    data = Data((np.arange(len(y), dtype=float)[:, None], y))
    options = {"name": "scripted", "epochs": len(model.table) - 1} | options
    recorder = Recorder(model, data, store=store, **options)
    for _ in model.table[1:]:
        model.epoch += 1
        recorder.record()
    return recorder
