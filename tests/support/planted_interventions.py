"""Planters for the claims about optimisers, starts and pruning."""

import numpy as np

from planted_learning import copying
from planted_truth import Expected


def optimisers(planted, world):
    """Each optimiser's κ is a little lower at one rate, and as much higher at the other."""
    planted.dataset(examples=2000)
    ease = planted.rng.normal(size=2000)
    muon, white, adamw = world.pick((0.3, 0.4, 0.5), (0.5, 0.1, 0.65), (0.7, 0.2, 0.3))

    def arm(kappa, **settings):
        early = (copying(planted.rng, ease, (kappa + gap) ** 0.5, 24) for gap in (-0.05, 0.05))
        return [
            planted.ensemble(members=24, model="mlp", lr=lr, **settings, measured=measured)
            for lr, measured in zip((0.01, 0.1), early, strict=True)
        ]

    by_sgd, by_muon = arm(0.5), arm(muon, optimizer="muon")
    by_white, by_adamw = arm(white, whiten="zca"), arm(adamw, optimizer="adamw")
    yield Expected("muon", "against SGD", by_sgd + by_muon, muon - 0.5, 0.02)
    yield Expected("muon", "against whitening", by_white + by_muon, muon - white, 0.02)
    yield Expected("adamw", "", by_sgd + by_adamw, adamw - 0.5, 0.02)


def sources(planted, world):
    """Ensembles of equal κ have equal answers, so three seeds can show that there is no gap."""
    planted.dataset(examples=1000)
    ease = planted.rng.normal(size=1000)

    def seeds(kappa, scale, vary):
        early = copying(np.random.default_rng(1), ease, kappa**0.5, 6)
        settings = {"init_scale": scale, "vary": vary, "measured": early}
        return [planted.ensemble(seed=seed, **settings) for seed in range(3)]

    for scale, gap in ((0.25, 0.2 * world.value), (2, 0.4 * world.value)):
        ids = seeds(0.5, scale, "init") + seeds(0.5 + gap, scale, "order")
        yield Expected("start", f"lr=0.001, init_scale={scale}", ids, gap, 0.05)
    ids = seeds(0.4, 2, "all") + seeds(0.4 + 0.3 * world.value, 0.25, "all")
    yield Expected("rich", "lr=0.001", ids, 0.3 * world.value, 0.05)


def pruning(planted, world):
    """Training accuracy is the same at every end, so only the test split shows the lead."""
    planted.dataset(examples=3000)

    def pruned(end, lead):
        own = {"prune.by": "el2n", "prune.drop": end, "prune.share": 0.3}
        return planted.ensemble(test=planted.rising(0.75 + lead), sampler="prune", parameters=own)

    at_random = pruned("random", 0)
    for end, lead in (("low", 0.03 * world.value), ("high", 0.08 * world.value)):
        ids = [pruned(end, lead), at_random]
        yield Expected(f"prune-{end}", "el2n, share=0.3, lr=0.001", ids, lead, 0.002)
