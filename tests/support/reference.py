"""The plain loop that every learner is held to. It needs only what training needs."""

import functools

import numpy as np
import torch
from torch.nn import functional

from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.code import capture
from pcbias._data.prepare import Prepared
from pcbias._training.seeds import Seeds


def own(factory, version=None, **settings):
    """A small condition whose network comes from this factory."""
    common = {"lr": 0.02, "epochs": 2, "batch_size": 8, "precision": "float64"}
    return Condition(model=capture(factory, version), **common | settings)


def noise(c, n=20, shape=(3, 16, 16), classes=3):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((n + 5, np.prod(shape))), rng.integers(classes, size=n + 5)
    x = x.astype(c.dtype)
    return Prepared("noise", shape, classes, x[:n], y[:n], x[n:], y[n:])


def trainer_for(c, data, members, device="cpu", measurements=()):
    return c.part("model").trainer(c, data, members, device, measurements)


def final_logits(ensemble, data, device="cpu"):
    """Train to the end. The logits [M, n, K] are on the CPU."""
    list(ensemble)
    return ensemble.learner.logits(torch.tensor(data.x_train, device=device)).mT.cpu()


def resumed(c, data, members, device="cpu", measurements=()):
    """A new ensemble, given another's checkpoint after one epoch."""
    stopped, fresh = (trainer_for(c, data, members, device, measurements) for _ in range(2))
    fresh.restore(next(stopped.checkpoint() for _ in stopped if stopped.between_epochs))
    return fresh


def plain_loop(c, data, member, own_loss=None, own_optimiser=None):
    """One network's training logits [epochs + 1, n, K], sharing only its seeds with the product."""
    seeds = Seeds.of(c, data.data_id, member)
    network = c.part("model").build(c, data.shape, data.classes, seeds.initialisation())
    groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": c.weight_decay},
        {"params": [p for p in network.parameters() if p.ndim <= 1], "weight_decay": 0},
    ]
    if own_optimiser:
        optimiser = own_optimiser(network, c.lr)
    elif c.optimizer == "adamw":
        optimiser = torch.optim.AdamW(groups, lr=c.lr)
    else:
        optimiser = torch.optim.SGD(groups, lr=c.lr, momentum=c.momentum)
    schedule = torch.optim.lr_scheduler.StepLR(optimiser, c.lr_decay_every, 1 / c.lr_decay)
    left = c.steps or -(-len(data.y_train) // c.batch_size) * c.epochs
    if c.schedule != "steps" or c.warmup:
        schedule = _torchs_schedule(optimiser, c, left)
    x, y = torch.tensor(data.x_train), torch.tensor(data.y_train)
    history = [network.eval()(x.clone()).detach()]

    @torch.enable_grad()
    def closure(rows, labels):
        with torch.autocast("cpu", enabled=c.precision == "bfloat16"):
            out = network.train()(rows.flatten(1).clone()).to(x.dtype)
        if own_loss:
            loss = own_loss(out, labels).mean()
        elif c.loss == "squared":
            loss = ((out - functional.one_hot(labels, data.classes)) ** 2).sum(1).mean() / 2
        else:
            loss = functional.cross_entropy(out, labels)
        optimiser.zero_grad()
        loss.backward()
        return loss

    while left:
        epoch = len(history)
        torch.manual_seed(seeds.dropout(epoch))
        order = torch.tensor(seeds.order(epoch, len(x)))
        if len(x) > c.batch_size:
            order = torch.cat([order, order[: -len(x) % c.batch_size]])
        inputs = x[order]
        if c.flip or c.crop:
            moves = seeds.moves(epoch, len(order), c.flip, c.crop)
            pairs = zip(inputs.view(-1, *data.shape), moves, strict=True)
            inputs = torch.stack([augmented(image, c.crop, *move) for image, move in pairs])
        for rows, labels in zip(*(t.split(c.batch_size) for t in (inputs, y[order])), strict=True):
            optimiser.step(functools.partial(closure, rows, labels))
            schedule.step()
            if not (left := left - 1):
                break
        history.append(network.eval()(x.clone()).detach())
    return torch.stack(history)


def _torchs_schedule(optimiser, c, steps):
    kinds = torch.optim.lr_scheduler
    rising = kinds.LinearLR(optimiser, 1 / c.warmup, 1, c.warmup - 1)
    if c.schedule == "cosine":
        falling = kinds.CosineAnnealingLR(optimiser, steps - c.warmup)
    else:
        falling = kinds.LinearLR(optimiser, 1, 0, steps - c.warmup)
    return kinds.SequentialLR(optimiser, [rising, falling], [c.warmup])


def augmented(image, crop, down, across, mirrored):
    _, height, width = image.shape
    padded = functional.pad(image, [crop] * 4)
    window = padded[:, crop + down :, crop + across :][:, :height, :width]
    return window.flip(2) if mirrored else window
