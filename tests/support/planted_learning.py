"""Planters for the claims about accuracy and the order of learning: Figs. 4 to 9, and Table 1."""

import functools

import numpy as np
import pandas as pd

from pcbias._data.flower import flower
from planted_truth import Expected, correlated
from planting import EPOCHS, MEMBERS
from simulate import EXAMPLES, true_loc


def _scores(rng, ease, members=MEMBERS, noise=0.015):
    """Accessibility [members, examples] from each example's standard score."""
    scores = 0.7 + 0.1 * ease + rng.normal(0, noise, (members, len(ease)))
    return np.round(scores.clip(0, 1) * EPOCHS) / EPOCHS


def copying(rng, ease, shared, members):
    """Early answers, each of which is the common one with probability `shared`. κ is its square."""
    own = rng.random((members, 1, len(ease)))
    copied = rng.random(own.shape) < shared
    accuracy = np.linspace(0.45, 0.9, 46)[:, None]
    correct = np.where(copied, ease.argsort() / len(ease), own) < accuracy
    return {"early_predictions": {"epoch": 0, "step": np.arange(1, 47), "correct": correct}}


def peaked(fall):
    """Accuracy from epoch 1 that peaks early and then falls this far, or else keeps rising."""
    peak = 5 if fall else EPOCHS - 1
    return np.interp(
        np.arange(1, EPOCHS + 1), [1, peak, EPOCHS], [0.6, 0.79, 0.79 - (fall or -0.01)]
    )


def projection(planted, world):
    """Fig. 4: on 1 and 10 PCs accuracy peaks and falls, and on 100 and 1,000 it keeps rising."""
    planted.dataset("small-mammals", classes=5)
    for model, few in (("stvgg", [0.12, 0.06]), ("vgg19", [0.05, 0.03])):
        falls = world.pick([*few, 0, 0], few * 2, [0, 0, *few])
        accuracy = np.stack([planted.accuracy(peaked(fall)) for fall in falls], axis=2)
        accuracy += planted.rng.normal(0, 0.0005, accuracy.shape)
        epoch = np.repeat(np.arange(EPOCHS + 1), 4)
        columns = {"epoch": epoch, "step": epoch, "pcs": np.tile([1, 10, 100, 1000], EPOCHS + 1)}
        columns["accuracy"] = accuracy.reshape(MEMBERS, -1)
        id = planted.ensemble(model=model, measured={"projections": columns})
        yield Expected("fig4", model, [id], world.value * np.mean(few), 0.003)


def learning_order(planted, world):
    rng, n = planted.rng, 600
    planted.dataset("small-mammals", n, classes=5)
    ease, r = rng.uniform(-1.7, 1.7, n), 0.85 * world.value
    slow = {"lr": 0.005, "lr_decay": 1, "weight_decay": 0}
    twins = [
        planted.ensemble(_scores(rng, ease), model="linear-stvgg", **slow),
        planted.ensemble(_scores(rng, correlated(ease, r, rng)), model="stvgg", **slow),
    ]
    planted.ensemble(_scores(rng, -ease), model="linear")  # The paper compares no dense network.
    yield Expected("fig5a", "", twins, r, 0.03)

    # Examples stay correct from a later PC than the first. Thirty easy ones have neither.
    first = rng.integers(1, 25, n)
    stable, known = first + rng.integers(0, 25, n), np.arange(n) >= 30
    masked = (np.ma.masked_array(pcs, ~known) for pcs in (first, stable))
    planted.dataset(
        "cats-and-dogs", n, **dict(zip(("critical_pc", "stable_pc"), masked, strict=True))
    )
    first, stable, r = first[known], stable[known], -0.5 * world.value
    ease = correlated(first, r, rng, apart=[stable])
    scores = _scores(rng, np.concatenate([np.full(30, 2), ease]))
    id = planted.ensemble(scores, model="stvgg")
    for settings in ({"whiten": "zca"}, {"labels": "shuffled"}):  # Critical PCs aren't theirs.
        planted.ensemble(model="stvgg", **settings)
    examples = pd.DataFrame({"pc": first, "score": scores.mean(axis=0)[known]})
    curve = examples.groupby("pc", as_index=False).mean().rolling(10).mean()
    yield Expected("fig5b", "smoothed", [id], curve.pc.corr(curve.score), 1e-6)
    yield Expected("fig5b", "per example", [id], r, 0.02)
    by_rank = pd.Series(stable).rank().corr(pd.Series(ease).rank())
    yield Expected("fig5b", "stable PC", [id], by_rank, 0.02)


def whitening(planted, world):
    """Fig. 6: LOC is near 1 on raw images. On whitened ones, each network has its own order."""
    planted.dataset("cats-and-dogs", EXAMPLES)
    ease, members = planted.rng.normal(size=EXAMPLES), 30

    def draw(shared, members, rng):
        return _scores(rng, shared * ease, members, noise=0.015 if shared == 1 else 0.1)

    @functools.cache
    def loc(shared, fastest):
        networks = 30 if fastest else 20  # Ten a side.
        return true_loc(functools.partial(draw, shared), networks, fastest, planted.rng, 30)

    def ensemble(shared, **settings):
        early = copying(planted.rng, ease, shared, members)
        return planted.ensemble(draw(shared, members, planted.rng), **settings, measured=early)

    for claim, part, weak, settings in (
        ("fig6a", "lr=0.001", 0.2, {"model": "linear"}),
        ("fig6b", "vgg19", 0.6, {"model": "vgg19"}),
    ):
        raw, white = world.pick((1, weak), (1, 1), (weak, 1))
        ids = [ensemble(white, **settings, whiten="zca", whiten_rank=40), ensemble(raw, **settings)]
        yield Expected(claim, f"κ, {part}", ids, raw**2 - white**2, 0.05)
        for scope, fastest in (("all examples", False), ("fastest 20%", True)):
            drop = loc(raw, fastest) - loc(white, fastest)
            yield Expected(claim, f"{scope}, {part}", ids, drop, 0.08)


def discriminability(planted, world):
    rng = planted.rng

    def ensemble(raw, penultimate, **settings):
        ease = correlated(planted.example("discriminability"), raw, rng)
        by_k = [correlated(ease, r, rng) for r in (-0.7, penultimate, -0.7)]
        # A network's own representation is a noisy copy of the ensemble's.
        noise = rng.normal(0, 0.015, (MEMBERS, 3, len(ease)))
        columns = {"epoch": EPOCHS, "step": EPOCHS, "neighbours": [10, 50, 100]}
        columns["discriminability"] = 0.5 + 0.1 * np.array(by_k) + noise
        return planted.ensemble(_scores(rng, ease), **settings, measured={"penultimate": columns})

    def rows(model, *both):
        id = ensemble(*both, model=model)
        for space, r in zip(("raw", "penultimate"), both, strict=True):
            yield Expected("table1", f"{space}, {model}", [id], r, 0.03)

    for name, classes, *quoted in (  # Table 1.
        ("imagenet20", 20, 0.01, 0.54),
        ("cifar100", 100, 0.51, 0.85),
        ("stl10", 10, 0.44, 0.7),
        ("small-mammals", 5, 0.46, 0.85),
    ):
        planted.dataset(name, classes=classes)
        yield from rows("stvgg", *(world.pick(r, r - 0.3, -0.5 * r - 0.2) for r in quoted))
    # The table has no number for a dense network, or for CIFAR-10. There, any rise will do.
    yield from rows("mlp", 0.2 * world.value, 0.4 * world.value)
    planted.dataset("cifar10", classes=10)
    yield from rows("vgg19", 0.25 * world.value, 0.45 * world.value)
    ensemble(0.5, 0.5, model="vgg19", labels="shuffled")  # Its labels aren't the neighbours'.


def spectral_bias(planted, world):
    """§4.3: where neighbours disagree, learning is delayed, with r = -0.8."""
    planted.dataset(flower())
    arcs, r = planted.example("discriminability").reshape(20, -1), -0.8 * world.value
    delay = correlated(arcs.mean(axis=1), r, planted.rng)
    within = planted.rng.uniform(-1, 1, arcs.shape)
    ease = within - within.mean(axis=1, keepdims=True) - delay[:, None]
    id = planted.ensemble(_scores(planted.rng, ease.ravel()), model="mlp")
    yield Expected("spectral", "", [id], r)
    planted.dataset("toy")  # Its examples aren't along a curve.
    planted.ensemble(model="mlp")


def amplified(planted, model, falls, shares=(0.9, 0.7)):
    """The bottom PCs' ensemble and the top's, whose test accuracy falls this far from its peak."""
    ends = zip(("bottom", "top"), (500, 2), falls, shares, strict=True)
    return [
        planted.ensemble(
            test=planted.accuracy(peaked(fall)),
            amplified_variance=share,
            model=model,
            amplify=end,
            amplify_strength=strength,
        )
        for end, strength, fall, share in ends
    ]


def early_stopping(planted, world):
    """Fig. 7: test accuracy falls much further from its peak under the bottom PCs than the top."""
    planted.dataset("cifar10", 1500, classes=10)
    planted.ensemble(test=planted.accuracy(peaked(0.05)), model="stvgg")  # It isn't amplified.
    for model, more, less in (("stvgg", 0.12, 0.02), ("linear-stvgg", 0.06, 0)):
        bottom, top = world.pick((more, less), (more, more), (less, more))
        yield Expected("fig7", model, amplified(planted, model, (bottom, top)), bottom - top, 0.003)


def relabelled(planted, lead, last=0.85, **settings):
    """Real labels' ensemble and shuffled ones'. The real lead by this on average, and end level."""
    shuffled = np.linspace(min(0.7, last), last, EPOCHS)
    real = shuffled + lead * np.linspace(2, 0, EPOCHS)
    seen = planted.rng.permutation(planted.data.y_train)
    return [
        planted.ensemble(
            train=planted.accuracy(shuffled),
            labels_seen=seen,
            labels="shuffled",
            label_seed=1,
            **settings,
        ),
        planted.ensemble(train=planted.accuracy(real), **settings),
    ]


def random_labels(planted, world):
    """Fig. 8: real labels lead on raw images, and the two are level on whitened ones."""
    planted.dataset("cats-and-dogs", 600)
    raw, white = 0.06 * world.value, world.pick(0, 0.04, -0.04)
    yield Expected("fig8", "raw", relabelled(planted, raw), raw, 0.002)
    yield Expected("fig8", "whitened", relabelled(planted, white, whiten="zca"), white, 0.002)


def separable_labels(planted, world):
    """Fig. 9: the lower P is, the faster the data are learned, whichever labels they came from."""
    planted.dataset("cats-and-dogs", n := 600)
    for labels, slope, r in (
        ("real", -0.06 * world.value, world.pick(0.82, 0.3, -0.82)),
        ("shuffled", -0.04 * world.value, world.pick(0.06, 0.82, -0.3)),
    ):
        ids = {}
        for pcs in (500, 10, 1000):
            # Switching a share s of two equal classes' labels leaves a correlation of 1 - 2s.
            switched = np.arange(n) < round(n * (1 - (r if pcs == 500 else 0.5)) / 2)
            lead = slope * np.log10(pcs / 100) * np.linspace(2, 0, EPOCHS)
            ids[pcs] = planted.ensemble(
                train=planted.accuracy(np.linspace(0.7, 0.9, EPOCHS) + lead),
                labels_seen=planted.data.y_train ^ switched,
                model="stvgg",
                labels=labels,
                separable=pcs,
            )
        yield Expected("fig9", f"from {labels} labels", list(ids.values()), slope, 0.001)
        yield Expected("fig9", f"agreement, from {labels} labels", [ids[500]], r)
    planted.ensemble(model="stvgg")  # Its labels are the data's own.
