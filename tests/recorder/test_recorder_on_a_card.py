"""A Recorder is made before a trainer moves the model to its card."""

import numpy as np
import pytest
import torch
from torch import nn

import standin
from helpers import read
from pcbias import Data, Recorder


class KeepsATable(nn.Linear):
    table = None

    def forward(self, x):
        if self.table is None:
            self.table = torch.ones(4, device=x.device)
        return super().forward(x + self.table)


class NamesTheCard(nn.Linear):
    def forward(self, x):
        return super().forward(x + torch.ones(4).cuda())


@pytest.mark.parametrize("kind", [KeepsATable, NamesTheCard])
def test_a_model_that_moves_to_its_card_later_is_recorded(kind, tmp_path):
    x = torch.randn(30, 4, generator=torch.Generator().manual_seed(0))
    y, losses = (x[:, 0] > 0).long(), []
    with standin.card():
        model = kind(4, 2)
        optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
        recorder = Recorder(model, Data((x, y)), name="mine", epochs=2, store=tmp_path)
        assert model.weight.is_cpu
        model.cuda()
        for epoch in range(3):
            if epoch:
                optimiser.step()
                recorder.record()
            optimiser.zero_grad()
            (loss := nn.functional.cross_entropy(model(x.cuda()), y.cuda())).backward()
            losses.append(loss.item())
    assert losses[2] < losses[0]
    np.testing.assert_allclose(read(tmp_path, "curves").loss, losses, rtol=1e-5)
