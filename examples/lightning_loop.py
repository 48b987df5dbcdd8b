"""Record runs in Lightning, with early stopping. Needs `pip install lightning`.

Run `python examples/lightning_loop.py`, and then `pcbias report`.
"""

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pcbias import Data, Recorder
from pcbias.analysis import scores


class Record(lightning.Callback):
    """Records a fit as one member. The module's `forward` must return logits or probabilities."""

    def __init__(self, data: Data, name: str) -> None:
        self.data, self.name = data, name

    def on_train_start(self, trainer: lightning.Trainer, module: nn.Module) -> None:
        if trainer.global_step:
            raise RuntimeError("A resumed fit can't be recorded, since its first epochs are gone.")
        self.recorder = Recorder(module, self.data, name=self.name, epochs=trainer.max_epochs)

    def on_train_epoch_end(self, *_: object) -> None:
        self.recorder.record()

    def on_train_end(self, *_: object) -> None:
        self.recorder.finish()


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("validation_loss", self.training_step(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.02)


def main(members: int = 4) -> None:
    pixels, labels = load_digits(return_X_y=True)
    x, y = torch.tensor(pixels / 16).float(), torch.tensor(labels)
    train = DataLoader(TensorDataset(x[:600], y[:600]), batch_size=100, shuffle=True)
    validation = DataLoader(TensorDataset(x[600:800], y[600:800]), batch_size=100)
    data = Data(train, test=validation, name="my-digits")

    for seed in range(members):
        torch.manual_seed(seed)
        stopping = EarlyStopping("validation_loss", min_delta=0.02, patience=2)
        trainer = lightning.Trainer(
            max_epochs=12,
            callbacks=[Record(data, "lightning"), stopping],
            devices=1,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
        )
        trainer.fit(Classifier(), train, validation)

    print(scores(sweep="lightning").nsmallest(5, "aum")[["name", "label", "accessibility", "aum"]])


if __name__ == "__main__":
    main()
