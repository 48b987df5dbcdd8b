"""Network-epochs per second, recording included, against the loop a researcher would write."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from pcbias import _models
from pcbias._data.prepare import Prepared
from pcbias._settings import Condition
from pcbias._training.ensemble import Ensemble

_IMAGE = (3, 32, 32)


@dataclass(frozen=True)
class Case:
    name: str
    condition: Condition
    classes: int
    examples: int = 10_000
    shape: tuple[int, ...] = _IMAGE
    members: int = 1  # Trained together by pcbias, and one after another by the loop.


@dataclass(frozen=True)
class Timing:
    """Medians over the repeats. Rates are in network-epochs per second."""

    pcbias: float
    loop: float
    ratio: float


CASES = (
    Case("Linear, 5 layers of 1024, 2 classes", Condition.of(depth=5, epochs=2), classes=2),
    Case(
        "Linear st-VGG, 5 classes", Condition.of(model="linear-stvgg", epochs=1), 5, examples=2500
    ),
    Case(
        "Linear, 2 layers of 128, 10 classes of 8×8, 10 members",
        Condition.of(width=128, epochs=10),
        classes=10,
        examples=1438,
        shape=(1, 8, 8),
        members=10,
    ),
)


def measure(case: Case, examples: int, repeats: int, device: str) -> Timing:
    """Time both sides in alternation, from building the networks to their last record."""
    _time(_ours, case, _noise(case, 200), device)  # Warm up.
    _time(_loop, case, _noise(case, 200), device)
    data = _noise(case, examples)
    pairs = [[_time(run, case, data, device) for run in (_ours, _loop)] for _ in range(repeats)]
    work = case.members * case.condition.epochs
    return Timing(
        pcbias=statistics.median(work / ours for ours, _ in pairs),
        loop=statistics.median(work / loop for _, loop in pairs),
        ratio=statistics.median(loop / ours for ours, loop in pairs),
    )


def _time(
    run: Callable[[Case, Prepared, str], object], case: Case, data: Prepared, device: str
) -> float:
    start = time.perf_counter()
    run(case, data, device)  # Both sides end by copying to the CPU, which waits for a GPU.
    return time.perf_counter() - start


def _noise(case: Case, examples: int) -> Prepared:
    """Random data, with a test split a fifth the size. Speed doesn't depend on the pixels."""
    rng = np.random.default_rng(0)
    total = examples + max(1, examples // 5)
    x = rng.standard_normal((total, int(np.prod(case.shape))), dtype=np.float32)
    y = rng.integers(case.classes, size=total)
    splits = x[:examples], y[:examples], x[examples:], y[examples:]
    return Prepared("bench", case.shape, case.classes, *splits)


def _ours(case: Case, data: Prepared, device: str) -> object:
    ensemble = Ensemble(case.condition, data, range(case.members), device)
    for _ in ensemble:
        pass
    return ensemble.results()


def _loop(case: Case, data: Prepared, device: str) -> object:
    """Data in memory, autograd, and a forward pass over both splits after each epoch."""
    condition = case.condition
    arrays = (data.x_train, data.y_train, data.x_test, data.y_test)
    x, y, x_test, y_test = (torch.from_numpy(array).to(device) for array in arrays)
    verdicts = []
    for member in range(case.members):
        rng = np.random.default_rng(member)
        network = _models.build(condition, data.shape, data.classes, rng).to(device)
        optimiser = torch.optim.SGD(network.parameters(), lr=condition.lr)
        for _ in range(condition.epochs):
            for batch in torch.randperm(len(x), device=device).split(condition.batch_size):
                optimiser.zero_grad()
                functional.cross_entropy(network(x[batch]), y[batch]).backward()
                optimiser.step()
            with torch.inference_mode():
                for inputs, labels in ((x, y), (x_test, y_test)):
                    chunks = inputs.split(1000 if condition.dense else 100)
                    logits = torch.cat([network(rows) for rows in chunks])
                    verdicts.append((logits.argmax(1) == labels).cpu())
    return verdicts
