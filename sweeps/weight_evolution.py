"""Do the weights along each PC follow Eqs. 4 and 5, and more closely in a wider network?"""

from pcbias import Grid, Sweep
from pcbias.sweeps._shared import THEORY_CPU, THEORY_PAPER, THEORY_QUICK

sweep = Sweep(
    "weight_evolution",
    quick=[
        Grid(**THEORY_QUICK, depth=[1, 2, 5], width=[32, 128, 512]),
        Grid(**THEORY_QUICK, widths="512x256x384"),
    ],
    cpu=[
        Grid(**THEORY_CPU, depth=[1, 2, 5], width=[64, 256, 1024]),
        Grid(**THEORY_CPU, widths="1024x512x768"),
    ],
    paper=[
        Grid(**THEORY_PAPER, depth=[1, 2, 3, 5], width=[256, 1024, 4096]),
        Grid(**THEORY_PAPER, widths="2048x1024x1536"),
    ],
    analysis="weight_evolution",
)

if __name__ == "__main__":
    sweep.main()
