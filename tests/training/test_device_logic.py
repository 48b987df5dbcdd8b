"""The GPU path, as far as a CPU can check it. test_gpu.py has the rest."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.code import Captures
from pcbias._data.dataset import Outline
from pcbias._measurements._declaration import resolve_measurements
from pcbias._training.ensemble import Ensemble
from pcbias._training.steps.cuda_graphs import Replay
from reference import final_logits, noise, trainer_for

NARROW = {"filter_scale": 1 / 16}
MODELS = [
    {"width": 8, "depth": 3, "bias": True, "weight_decay": 0.1, "flip": True, "crop": 1},
    {"model": "mlp", "width": 8, "bias": True, "optimizer": "adamw"},
    {"model": "linear-stvgg", "momentum": 0.9, **NARROW},
    {"model": "stvgg", **NARROW},
    {"model": "vgg19", **NARROW},
]


class Tape(TorchDispatchMode):
    """Lists the kernels that run, with their arguments and results."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, result))
        return result


class TapedGraphs:
    """Like a CUDA graph, a tape repeats its kernels and none of the Python around them."""

    def __init__(self, learner):
        self.learner, self.captures = learner, 0

    def run(self, work):
        work()

    def capture(self, work, generators):
        self.captures += 1
        tensors = [(tensor, tensor.clone()) for tensor in self.learner.tensors()]
        states = [(generator, generator.get_state()) for generator in generators]
        with Tape() as tape:
            work()
        for tensor, before in tensors:  # Capturing does no work.
            tensor.detach().copy_(before)
        for generator, before in states:
            generator.set_state(before)

        @torch.no_grad()
        def replay():
            fresh = {}
            for operator, *arguments, result in tape.calls:
                args, kwargs = tree_map(lambda a: fresh.get(id(a), a), arguments)
                pairs = zip(
                    tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True
                )
                fresh.update((id(old), new) for old, new in pairs if torch.is_tensor(old))

        return replay


@pytest.mark.parametrize("settings", MODELS)
def test_replayed_steps_equal_ordinary_ones(settings):
    """Each rate lasts for five epochs, so the full and the short batch are both captured."""
    schedule = {"lr": 0.01, "lr_decay": 2, "lr_decay_every": 10, "epochs": 7, "batch_size": 6}
    c = Condition.of(**settings | schedule)
    data = noise(c, 9)
    ordinary, replayed = (trainer_for(c, data, (0, 1)) for _ in range(2))
    graphs = TapedGraphs(replayed.learner)
    replayed._step = Replay(replayed.learner, graphs)
    assert torch.equal(final_logits(replayed, data), final_logits(ordinary, data))
    assert graphs.captures == 2


@pytest.mark.parametrize("settings", MODELS)
def test_nothing_crosses_to_the_host_inside_an_epoch(settings, monkeypatch):
    """A tensor on the meta device has no values, so any attempt to read one raises."""
    c = Condition.of(**settings, batch_size=6, epochs=1)
    measure = (
        () if c.model == "vgg19" else resolve_measurements("test", ["convergence"], Captures())
    )
    data = noise(c, 9)
    monkeypatch.setattr(Ensemble, "_record_epoch", lambda *_: None)
    ensemble = trainer_for(c, data, (0, 1), "meta", measure)
    steps, x = iter(ensemble), torch.empty(4, 768, device="meta")
    next(steps)  # The epoch's orders are sent first.
    with Tape() as tape:
        next(steps)
        assert ensemble.learner.logits(x).shape == (2, 3, 4)
    tensors = [t for t in tree_leaves(tape.calls) if isinstance(t, torch.Tensor)]
    assert tensors and all(tensor.is_meta for tensor in tensors)


def test_no_product_on_a_gpu_needs_a_compiler():
    c = Condition.of(width=2)
    trainer_for(c, noise(c), [0])
    (kernel,) = (k for k in torch._C._dispatch_dump("aten::bmm").splitlines() if k[:4] == "CUDA")
    assert "_native" not in kernel


def test_a_card_takes_several_small_cnns_at_once():
    def cost(model):
        c = Condition(model=model)
        return c.part("model").cost(c, Outline("", (3, 32, 32), 5, 2500, 500))

    models = ["linear-stvgg", "stvgg", "vgg19", "own"]
    assert [cost(model).stack(on_gpu=True) for model in models] == [10, 5, 1, 1]
    assert [cost(model).stack(on_gpu=False) for model in models] == [1, 1, 1, 1]
    assert [cost("stvgg").gpu_share(members) for members in (5, 10)] == [0.25, 1]
