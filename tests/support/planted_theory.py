"""Planters for the claims about weights: Theorems 1 and 2, Eqs. 4 and 5, Figs. 1 to 3, Deep LDA."""

import numpy as np

from pcbias._conditions.condition import FULL_BATCH, NO_DATA_ID, Condition
from pcbias._store.schemas import SCHEMAS
from planted_truth import Expected
from planting import EPOCHS, MEMBERS, member_rows

THEORY = {"loss": "squared", "init": "variant", "batch_size": FULL_BATCH}
STEPS = np.array([0, 1, 2, 4, 8, 16, EPOCHS])  # An epoch is one step.
WIDTHS = (256, 64, 1024, 128)  # In no order.
PCS = 48


def _jitter(planted, *shape, members=MEMBERS):
    """Factors near 1, by which members differ."""
    return planted.rng.uniform(0.99, 1.01, (members, *shape))


def _scale_matrices(planted, depth, a, b):
    """`a` and `b` each have a mean, a diagonal spread and an off-diagonal size [steps, layers]."""
    step = np.repeat(STEPS, depth)
    columns = {"epoch": step, "step": step, "layer": np.tile(np.arange(1, depth + 1), len(STEPS))}
    for matrix, parts, identity in (("a", a, -1), ("b", b, 0)):  # Eq. 3's empty products.
        for name, part in zip(("mean", "diagonal", "off_diagonal"), parts, strict=True):
            values = part * _jitter(planted, 1, depth) * np.ones((len(STEPS), 1))
            values[:, :, identity] = name == "mean"
            columns[f"{matrix}_{name}"] = values.reshape(MEMBERS, -1)
    return columns


def gradient_scale(planted, world):
    planted.dataset("small-mammals", classes=5)
    progress = STEPS[:, None] / EPOCHS
    order = world.pick(2, 1, 3)  # Theorem 1: Eq. 2 leaves out O(μ²).
    powers = {"A": world.pick(-1, 0, 0.5), "B": world.pick(-1.2, -0.2, 0.3)}  # Theorem 2: O(1/m).
    ids = {}
    for width in WIDTHS:
        rates, step = np.tile(0.001 / 2 ** np.arange(4), 2), np.repeat([0, EPOCHS], 4)
        residual = rates ** np.where(step, 1.5, order) * _jitter(planted, 8)
        residuals = {"epoch": step, "step": step, "rate": rates, "change": rates}
        a, b = (
            (1, 0.001 / width**0.5, 0.01 * width ** ((power * progress - 0.5 * (1 - progress)) / 2))
            for power in powers.values()
        )
        measured = {
            "step_residual": residuals | {"residual": residual},
            "gradient_scale": _scale_matrices(planted, 3, a, b),
        }
        ids[width] = planted.ensemble(**THEORY, depth=3, width=width, measured=measured)
    yield Expected("thm1", "", [ids[1024]], order)
    for matrix, power in powers.items():
        yield Expected("thm2", matrix, list(ids.values()), power)

    # Fig. 1: A's diagonal leaves its start late in training, and B's stays.
    of_a, of_b = world.pick((0.3, 0.02), (0.1, 0.1), (0.02, 0.3))
    a, b = (
        (start * (1 + drift * progress**4), 1e-4, 0.01) for start, drift in ((2, of_a), (0.5, of_b))
    )
    measured = {"gradient_scale": _scale_matrices(planted, 5, a, b)}
    id = planted.ensemble(depth=5, init="variant", measured=measured)
    yield Expected("fig1", "", [id], of_a - of_b)


def weight_evolution(planted, world):
    planted.dataset("small-mammals", classes=5)

    def ensemble(errors, **settings):
        """Each equation ends this far out, as a share of how far the weights have moved."""
        start, moved, *misses = planted.rng.normal(size=(4, MEMBERS, 1, 5, PCS))
        progress = (STEPS / EPOCHS)[:, None, None]
        columns = {"epoch": STEPS, "step": STEPS, "weights": 3 * start + progress * moved}
        for (equation, error), miss in zip(errors.items(), misses, strict=True):
            size, own = (np.linalg.norm(w, axis=(2, 3), keepdims=True) for w in (moved, miss))
            miss *= error * size / own * _jitter(planted, 1, 1, 1)
            columns[equation] = columns["weights"] + progress ** (1 + 1 / error) * miss
        return planted.ensemble(**THEORY, **settings, measured={"evolution": columns})

    ensemble({"eq4": 0.9, "eq5": 0.9}, depth=1)  # It has no width.
    for depth, power in ((2, -0.5), (5, -0.4)):  # Theorem 2 gives an error of 1/√m.
        powers = {"eq4": world.value * power, "eq5": world.value * (power - 0.2)}
        ids = [
            ensemble({e: 0.2 * (w / 256) ** p for e, p in powers.items()}, depth=depth, width=w)
            for w in WIDTHS[:3]
        ]
        for equation, power in powers.items():
            yield Expected(equation, f"depth {depth}", ids, power)
    errors = dict(zip(("eq4", "eq5"), world.pick((0.2, 0.1), (1, 0.9), (2, 1.5)), strict=True))
    id = ensemble(errors, widths="512x256x384")
    for equation, error in errors.items():
        yield Expected(equation, "unequal widths", [id], error, 0.02)


def initialisation(planted, world):
    planted.dataset("small-mammals", classes=5)
    # The factor on the gradient for each layer. Glorot's fades, and He's explodes.
    factors = world.pick((1.02, 0.8, 2), (1.3, 1.3, 1.3), (0.6, 0.95, 1.1))
    factors, depths = dict(zip(("variant", "glorot", "he"), factors, strict=True)), (4, 2, 8)

    def ensemble(init, depth):
        # α falls by layer as β rises, and only their product is the network's scale.
        scale = factors[init] ** depth
        beta = np.geomspace(1, scale, depth) * np.where(np.arange(depth) % (depth - 1), 3, 1)
        trained = 1 + STEPS[:, None] * depth
        a, b = (trained * scale / beta, 0.01, 0.01), (beta, 0.01, 0.01)
        measured = {"gradient_scale": _scale_matrices(planted, depth, a, b)}
        return planted.ensemble(**THEORY | {"init": init}, depth=depth, measured=measured)

    ids = {init: [ensemble(init, depth) for depth in depths] for init in factors}
    yield Expected("init", "", ids["variant"], factors["variant"])
    for rival in ("glorot", "he"):
        gap = np.mean(depths) * (abs(np.log(factors[rival])) - abs(np.log(factors["variant"])))
        yield Expected("init", f"against {rival}", ids[rival] + ids["variant"], gap)


def converging(planted, spread, distance, **settings):
    """Weights that follow Eq. 4, at a λ for the top PCs and a λ for the lower half.

    The random start fades at the λs of `spread`, and the optimum comes at those of `distance`.
    """
    pcs = np.arange(PCS)
    forgotten, unlearned = (
        np.select([pcs < 3, pcs >= PCS // 2], pair, min(pair) ** 2) ** STEPS[:, None, None]
        for pair in (spread, distance)
    )
    optimum = 1000 * np.array([[1], [-1]]) * planted.rng.uniform(1, 2, PCS)
    start = planted.rng.normal(size=(MEMBERS, 1, 2, PCS)) * (1 + pcs / PCS)
    untrained = start.mean(axis=2, keepdims=True)  # Cross-entropy leaves the classes' mean.
    fading = (start - untrained) * forgotten * _jitter(planted, len(STEPS), 1, PCS)
    error = fading - optimum * unlearned
    columns = {"epoch": STEPS, "step": STEPS, "weights": optimum + error + untrained}
    linear = Condition.of(**settings).linear
    columns["distance"] = np.linalg.norm(error, axis=2) if linear else None
    return planted.ensemble(**settings, measured={"convergence": columns})


def convergence(planted, world):
    planted.dataset("cats-and-dogs")
    figures = {
        "fig2a": {"model": "linear", "depth": 2},
        "fig2b": {"model": "mlp", "depth": 2},
        "fig3a": {"model": "linear", "depth": 5},
        "fig3b": {"model": "linear-stvgg"},
        "fig3c": {"model": "linear", "depth": 5, "whiten": "zca"},
        "fig3d": {"model": "stvgg"},
    }
    for i, (figure, settings) in enumerate(figures.items()):
        bias = world.pick(0, 1, -1) if figure == "fig3c" else world.value
        gaps = {"spread": 0.06 + 0.01 * i, "distance": 0.16}
        rates = {part: (0.8 - bias * gap, 0.8 + bias * gap) for part, gap in gaps.items()}
        id = converging(planted, **rates, **settings)
        for part, (top, bottom) in rates.items():
            if part == "spread" or figure in ("fig3a", "fig3b", "fig3c"):
                lead = np.mean(bottom ** STEPS[1:] - top ** STEPS[1:])
                yield Expected(figure, part, [id], lead)
    converging(planted, (0.6, 0.9), (0.6, 0.9), model="mlp", whiten="zca")  # It is in no figure.


def diagonal(planted, drift, balance=0, scale=1e-15, radial=1e-15, weak=0, members=6, **settings):
    """Diagonal networks of 10 features, which break each law by this much halfway through.

    At a loss of 1, `weak` features are gone, and up to two more by member. Depth 1 alone goes on
    to a lower loss, and there it loses all but one.
    """
    condition = Condition.of(model="diagonal", features=10, **settings)
    loss = np.array([10, 3, 1.5, 1, 0.3, 0.1] if condition.depth == 1 else [10, 6, 3, 2, 1.5, 1])
    gone = np.select([loss == 10, loss < 1], [0, 9], weak + np.arange(members)[:, None] % 3)
    weights = np.where(np.arange(10) < gone[:, :, None], 0.01, 1)
    weights *= _jitter(planted, 1, 10, members=members)
    bump = np.array([0, 0.5, 1, 0.5, 0.2, 0.1]) * _jitter(planted, 1, members=members)
    norm, power = 7 * (1 + drift * bump), 2 / condition.depth
    weights *= ((norm / (weights**power).sum(axis=2)) ** (1 / power))[:, :, None]
    step = np.arange(6) * condition.steps // 5
    table = member_rows(
        SCHEMAS["trajectory"],
        condition.identity(NO_DATA_ID),
        step=step,
        time=step * condition.lr,
        loss=loss * _jitter(planted, 1, members=members) ** (loss > 1),
        quasi_norm=norm,
        balance_drift=balance * bump,
        scale_error=scale * bump,
        radial_gradient=radial * bump,
        skipped=0,
        weights=weights,
    )
    return planted.commit(condition, members, {"trajectory": table})


def deep_lda(planted, world):
    def exactly(claim, part, ids, error):
        return Expected(claim, part, ids, error, 0.02 * error)

    # The flow keeps the quasi-norm only from a balanced start, and tanh breaks every law.
    drift, balance = world.pick((1e-11, 3e-11), (1e-3, 3e-3), (-1e-6, 3e-6))
    scale, radial = world.pick((1e-13, 2e-13), (1e-4, 1e-15), (1e-15, 2e-4))
    level = diagonal(planted, drift, solver="flow")
    tilted = diagonal(planted, 0.01, balance, scale, radial, solver="flow", imbalance=0.5)
    for imbalance in (0, 0.5):
        diagonal(planted, *[0.1] * 4, solver="flow", imbalance=imbalance, activation="tanh")
    yield exactly("lda-quasi-norm", "flow", [level], abs(drift))
    yield exactly("lda-balance", "", [tilted], balance)

    # Over one length of time, descent's drift is proportional to its step.
    order, rates = world.pick(1, 0, 2), (0.005, 0.0025, 0.00125)
    descents = [diagonal(planted, 0.1 * lr**order, lr=lr, steps=5 / lr) for lr in rates]
    unbalanced = [
        diagonal(planted, 0.01, 0.001, lr=lr, steps=5 / lr, imbalance=0.5) for lr in rates[:2]
    ]
    yield Expected("lda-quasi-norm", "descent, at depth 2", descents, order, 0.02)

    weak = dict(zip((1, 2, 5, 20), world.pick((1, 3, 4, 6), [3] * 4, (6, 4, 3, 1)), strict=True))
    ids = {
        depth: diagonal(planted, 1e-3, weak=weak[depth], members=20, depth=depth, steps=10_000)
        for depth in (5, 20, 1, 2)
    }
    for depth in (1, 2):
        rise = (weak[20] - weak[depth]) / 10
        yield Expected("lda-sparsity", f"from depth {depth}, to 20", [ids[depth], ids[20]], rise)
    linear = [level, tilted, *descents, *unbalanced, *ids.values()]
    yield exactly("lda-scale-invariance", "", linear, max(scale, radial))
