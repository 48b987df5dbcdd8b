"""Do CNNs lean on the top PCs early, and on the others later? (Fig. 4)

They train on whole images, and are tested on images projected to a few PCs.
"""

from pcbias import Grid, Sweep
from pcbias.sweeps import _shared as shared

sweep = Sweep(
    "projection",
    quick=[Grid(**shared.STVGG_QUICK), Grid(**shared.VGG_QUICK)],
    cpu=[Grid(**shared.MAMMALS_CPU), Grid(**shared.VGG_CPU)],
    overnight=[Grid(**shared.MAMMALS_OVERNIGHT), Grid(**shared.VGG_OVERNIGHT)],
    paper=[Grid(**shared.STVGG_PAPER, dataset="small-mammals"), Grid(**shared.VGG_PAPER)],
    analysis="projection",
)

if __name__ == "__main__":
    sweep.main()
