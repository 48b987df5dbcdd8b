"""Simulated ensembles, whose true LOC is known from fresh draws of networks.

Run this file to print the intervals' coverage, as docs/reference/statistics.md gives it.
"""

import numpy as np

from pcbias.analysis import fastest_loc, loc_between_halves

EXAMPLES = 1000


def world(kind, signal, seed=0):
    """A function that draws networks' scores [networks, examples] on one fixed set of examples."""
    fixed = np.random.default_rng(seed)
    ease = signal * fixed.standard_normal(EXAMPLES)
    directions = fixed.standard_normal((12, EXAMPLES)) / np.sqrt(12)

    def draw(networks, rng):
        noise = rng.standard_normal((networks, EXAMPLES))
        if kind == "gaussian":
            return ease + noise
        # As in real ensembles: a network's errors are shared by similar examples, and its scores
        # are bounded, discrete and often tied.
        latent = ease + 0.6 * noise + 0.8 * rng.standard_normal((networks, 12)) @ directions
        return np.round(10 / (1 + np.exp(-1.5 * latent))) / 10

    return draw


def true_loc(draw, networks, fastest, rng, repeats=600):
    """The plain definition, averaged over fresh ensembles."""
    side, values = networks // (3 if fastest else 2), []
    for _ in range(repeats):
        scores = draw(networks, rng)
        kept = slice(None)
        if fastest:
            ranking = scores[2 * side :].mean(axis=0) + 1e-9 * rng.random(EXAMPLES)
            kept = np.argsort(ranking)[-EXAMPLES // 5 :]
        a, b = scores[:side, kept].mean(axis=0), scores[side : 2 * side, kept].mean(axis=0)
        values.append(np.corrcoef(a, b)[0, 1])
    return np.mean(values)


def coverage(kind, signal, networks, fastest, trials, repeats=600):
    """The true value, the mean estimate, and the share of intervals that hold the true value."""
    rng, draw = np.random.default_rng(1), world(kind, signal)
    truth = true_loc(draw, networks, fastest, rng, repeats)
    estimator = fastest_loc if fastest else loc_between_halves
    found = [estimator(draw(networks, rng)) for _ in range(trials)]
    return truth, np.mean([e.r for e in found]), np.mean([e.low <= truth <= e.high for e in found])


if __name__ == "__main__":
    print("fastest  world       signal  networks   true  estimate  coverage")
    for fastest in (False, True):
        for kind in ("gaussian", "structured"):
            for signal in (0.0, 0.2, 0.8, 2.0):
                for networks in (6, 20, 50):
                    r, mean, share = coverage(kind, signal, networks, fastest, 400, 5000)
                    print(
                        f"{fastest!s:8} {kind:11} {signal:6} {networks:9} "
                        f"{r:6.3f} {mean:9.3f} {share:9.3f}",
                        flush=True,
                    )
