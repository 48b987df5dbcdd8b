"""torch's layers without its own initialisation, which would take time and draw at random."""

from torch import nn


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        pass


class Conv2d(nn.Conv2d):
    def reset_parameters(self) -> None:
        pass
