"""Does discriminability track the spectral bias, where the label's frequency is known? (§4.3)

The data are points in the plane, so every preset has the same.
"""

from pcbias import Grid, Sweep

MLP = {"dataset": "flower", "model": "mlp", "bias": True, "init": "he", "momentum": 0.9, "lr": 0.01}

sweep = Sweep(
    "spectral_bias",
    quick=Grid(**MLP, depth=4, width=64, epochs=50, members=6),
    cpu=Grid(**MLP, depth=6, width=128, epochs=100, members=10),
    paper=Grid(**MLP, depth=6, width=256, epochs=500, members=20),
    analysis="spectral_bias",
)

if __name__ == "__main__":
    sweep.main()
