"""Are shuffled labels learned more slowly, and only until the data are whitened? (Fig. 8)"""

from pcbias import Grid, Sweep
from pcbias.sweeps import _shared as shared

AXES = {"labels": ["real", "shuffled"], "whiten": ["none", "zca"], "members": 10}

sweep = Sweep(
    "random_labels",
    quick=Grid(**shared.TWO_LAYERS_QUICK, **AXES),
    cpu=Grid(**shared.TWO_LAYERS_CPU, **AXES),
    overnight=Grid(**shared.TWO_LAYERS_CPU, **AXES | {"members": 200}),
    paper=Grid(**shared.TWO_LAYERS_PAPER, **AXES),
    analysis="random_labels",
)

if __name__ == "__main__":
    sweep.main()
