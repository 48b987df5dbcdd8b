"""Score your own data: `python examples/own_data.py`, or add `--dataset PATH` for your files.

Here the data are arrays, and a tenth of the training labels are flipped for the scores to find.
Afterwards, `pcbias scores --out scores.csv` writes a row for each example.
"""

from sklearn.datasets import load_digits

from pcbias import Data, Grid, Sweep

digits = load_digits()
data = Data((digits.images, digits.target), name="my-digits")

sweep = Sweep(
    "own-data",
    quick=Grid(dataset=data, model="mlp", width=64, lr=0.1, label_noise=0.1, members=6),
)

if __name__ == "__main__":
    sweep.main()
