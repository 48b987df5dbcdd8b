"""Record a training loop of your own: `python examples/own_loop.py`, and then `pcbias report`."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pcbias import Data, Recorder
from pcbias.analysis import scores

EPOCHS = 5


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    x, y = torch.tensor(pixels / 16).float().reshape(-1, 1, 8, 8), torch.tensor(labels)
    train, test = TensorDataset(x[:1400], y[:1400]), TensorDataset(x[1400:], y[1400:])
    data = Data(train, test=test, name="my-digits")

    for _ in range(4):
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        recorder = Recorder(model, data, name="own-loop", epochs=EPOCHS)
        for _ in range(EPOCHS):
            for inputs, targets in DataLoader(train, batch_size=100, shuffle=True):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(inputs), targets).backward()
                optimizer.step()
            recorder.record()

    hardest = scores(sweep="own-loop").nsmallest(5, "aum")
    print(hardest[["name", "label", "accessibility", "aum", "discriminability"]])


if __name__ == "__main__":
    main()
