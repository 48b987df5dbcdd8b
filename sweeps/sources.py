"""Do networks differ because of their starts or their batches? Does that change from lazy to rich?

A large `init_scale` is lazy: the weights stay near their start. A small one is rich. Members that
share a start or an order are one draw of it, so each ensemble is repeated under several seeds.
"""

from pcbias import Grid, Sweep
from pcbias.sweeps._shared import MLP_CPU, MLP_QUICK

VARY = ["all", "init", "order"]

sweep = Sweep(
    "sources",
    quick=Grid(**MLP_QUICK, vary=VARY, init_scale=[0.25, 2], lr=0.05, epochs=9, seed=[0, 1, 2]),
    cpu=Grid(
        **MLP_CPU, vary=VARY, init_scale=[0.25, 2], lr=[0.01, 0.03], epochs=12, seed=[0, 1, 2, 3]
    ),
    analysis="sources",
)

if __name__ == "__main__":
    sweep.main()
