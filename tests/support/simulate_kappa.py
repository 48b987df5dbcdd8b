"""Simulated ensembles that learn in a planted order, whose true κ is known from many networks.

Run this file to print the intervals' coverage, as docs/results/intervals.md gives it.
"""

import functools
from types import SimpleNamespace

import numpy as np

from pcbias.analysis._stats.consistency import Answers, gap, shared_span
from pcbias.analysis._tables.derived.axes import Difference, Mean

EXAMPLES = 1000
LOG_TIMES = np.array([0, *np.geomspace(0.01, 1, 16)])


class World:
    """Networks on one fixed set of examples. `signal` is how much of their order they share."""

    def __init__(self, kind, signal, pace=1.0, true_from=4000):
        self._true_from = true_from  # Networks.
        fixed = np.random.default_rng(0)
        self._ease = signal * fixed.standard_normal(EXAMPLES)
        self._directions = fixed.standard_normal((12, EXAMPLES)) / np.sqrt(12)
        self._kind, self._scale, self._pace = kind, np.hypot(1, signal), pace

    def answers(self, rng, times=LOG_TIMES):
        """One network's [times, examples]. It starts at chance, with an order of its own."""
        noise, pace = rng.standard_normal(EXAMPLES), self._pace
        if self._kind == "structured":  # Errors are shared by similar examples, and paces differ.
            noise = 0.6 * noise + 0.8 * rng.standard_normal(12) @ self._directions
            pace *= rng.lognormal(0, 0.15)
        done = 1 - np.exp(-2 * pace * times[:, None])
        return np.sqrt(done) * self._ease + noise + 1.2 * self._scale * done > 0

    def curve(self, networks, rng, times=LOG_TIMES):
        answers = Answers(networks)
        for _ in range(networks):
            answers.add(self.answers(rng, times))
        return answers.curve(range(len(times)), [None] * len(times), 0.5)

    @functools.cached_property
    def truth(self):
        """The accuracy and κ of endless networks, from each example's chance of being right."""
        rng, times = np.random.default_rng(2), np.linspace(0, 1.1, 56) ** 2
        times = np.unique([*times, *LOG_TIMES])
        many = self._true_from
        p = sum(self.answers(rng, times).astype(np.int16) for _ in range(many)) / many
        accuracy, noise = p.mean(axis=1), (p * (1 - p)).mean(axis=1) / (many - 1)
        return times, accuracy, (p.var(axis=1) - noise) / (accuracy * (1 - accuracy))

    def true_level(self, span):
        _, accuracy, kappa = self.truth
        return np.interp(np.linspace(*span, 401)[1::2], accuracy, kappa).mean()


def coverage(kind, signal, networks, trials, true_from=4000):
    """The shares of intervals that hold the truth: κ's, a pair's, an axis's, an interaction's.

    The grid has two signals at two paces, and the signal differs more at the second pace.
    """
    grid = (signal, 1), (signal + 0.3, 1), (signal, 4), (signal + 0.6, 4)
    worlds, rng, held = (
        [_world(kind, *each, true_from) for each in grid],
        np.random.default_rng(1),
        [],
    )
    times, _, kappa = worlds[0].truth
    for _ in range(trials):
        curves = [world.curve(networks, rng) for world in worlds]
        summaries = [SimpleNamespace(consistency=curve) for curve in curves]
        pairs, four = (
            [Difference((), ids, tuple(summaries[i] for i in ids)) for ids in each]
            for each in ([(0, 1), (2, 3), (0, 3)], [(0, 1, 2, 3)])
        )
        true = [
            sum(s * worlds[i].true_level(d.span) for s, i in zip(d.signs, d.ids, strict=True))
            for d in (*pairs, *four)
        ]
        assert pairs[0].span == shared_span(*curves[:2])
        record = rng.integers(1, len(LOG_TIMES))
        found = [
            (curves[0].kappa[record], np.interp(LOG_TIMES[record], times, kappa)),
            (gap(*curves[:2]), true[0]),
            (Mean(pairs).kappa, np.mean(true[:3])),
            (Mean(four).kappa, true[3]),
        ]
        held.append([each.low <= truth <= each.high for each, truth in found])
    return np.mean(held, axis=0)


_world = functools.cache(World)

if __name__ == "__main__":
    print("world       signal  networks  kappa   pair   axis  interaction")
    for kind in ("gaussian", "structured"):
        for signal in (0.0, 0.5, 1.5):
            for networks in (6, 20, 50):
                shares = "".join(f"{share:7.3f}" for share in coverage(kind, signal, networks, 400))
                print(f"{kind:11} {signal:6} {networks:9}{shares}", flush=True)
