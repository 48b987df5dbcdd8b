"""Times a case on every side, in alternation."""

import dataclasses
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from pcbias._bench import sides
from pcbias._bench.cases import Case
from pcbias._bench.clock import Clock
from pcbias._bench.floor import Floor, floor
from pcbias._conditions.condition import Condition
from pcbias._data.prepare import Prepared
from pcbias._training.device import default_arithmetic

_LOOP_MEMBERS = 10  # The loop's members share nothing, so a few stand for them all.


@dataclass(frozen=True)
class Speeds:
    """Network-epochs per second, and pcbias over the faster peer. Each is its own median."""

    pcbias: float
    loop: float
    vmap: float
    ratio: float


@dataclass(frozen=True)
class Comparison:
    case: Case
    recording: Speeds
    training: Speeds  # With recording left out on every side.
    floor: Floor
    over_floor: float  # pcbias's time with recording, as a multiple of the floor.


@dataclass(frozen=True)
class _Side:
    run: Callable[[Condition, Prepared, int, str, Clock], object]
    members: int
    epochs: int
    share: float


def compare(case: Case, repeats: int) -> Comparison:
    peer = case.peer_epochs, case.peer_share
    contenders = [
        _Side(sides.ours, case.members, case.condition.epochs, case.own_share),
        _Side(sides.loop, min(case.members, _LOOP_MEMBERS), *peer),
        _Side(sides.vmap, min(case.members, case.vmap_members), *peer),
    ]
    data = {side.share: case.noise(case.part(side.share)) for side in contenders}
    one_batch = case.noise(case.part(1 / case.examples))
    for side in contenders:  # Libraries load and choose their kernels on first use.
        _seconds(case, dataclasses.replace(side, epochs=1), one_batch)
    if case.condition.dense:  # Its kernels are built for the true shapes, once.
        members = min(case.members, case.cost.stack(case.device == "cuda"))
        _seconds(case, dataclasses.replace(contenders[0], members=members), data[case.own_share])
    rounds = [
        [_seconds(case, side, data[side.share]) for side in contenders] for _ in range(repeats)
    ]
    training, recording = (
        _speeds([[seconds[i] for seconds in each] for each in rounds]) for i in range(2)
    )
    limit = floor(case)
    return Comparison(case, recording, training, limit, 1 / recording.pcbias / limit.seconds)


def _seconds(case: Case, side: _Side, data: Prepared) -> tuple[float, float]:
    """A network-epoch's time, without and with recording. Building is spread over the epochs."""
    clock = Clock(case.device)
    condition = dataclasses.replace(case.condition, epochs=side.epochs)
    with default_arithmetic():  # Or the peers would inherit the switches that pcbias sets.
        side.run(condition, data, side.members, case.device, clock)
    scale = case.examples / len(data.y_train) / side.epochs
    training = clock.seconds["build"] / case.condition.epochs + scale * clock.seconds["train"]
    return training / side.members, (training + scale * clock.seconds["record"]) / side.members


def _speeds(rounds: list[list[float]]) -> Speeds:
    ours, loop, vmap = (1 / statistics.median(side) for side in zip(*rounds, strict=True))
    return Speeds(ours, loop, vmap, statistics.median(min(peers) / own for own, *peers in rounds))
