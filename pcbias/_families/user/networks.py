"""Builds a network that isn't built in: the user's own, or one of torchvision's."""

import inspect
import math

import numpy as np
import torch
from torch import Tensor, nn

from pcbias._base.errors import InputError, unknown
from pcbias._data.dataset import example_shape, is_image
from pcbias._data.prepare import Prepared
from pcbias._spec.models import TORCHVISION
from pcbias._spec.settings import Condition
from pcbias._spec.user_code.calling import blamed, seeded
from pcbias._spec.user_code.code import UserCode, short_name
from pcbias._training.steps.learner import Learner
from pcbias._training.steps.user_module import UserModule

_SMALLEST = 32  # Most of torchvision's networks halve an image five times.
_AUXILIARY = ("googlenet", "inception_v3")


def build(
    condition: Condition, shape: tuple[int, ...], classes: int, rng: np.random.Generator
) -> nn.Sequential:
    """The user's module sees images, or else rows of features."""
    layers: list[nn.Module] = [nn.Unflatten(1, shape) if is_image(shape) else nn.Identity()]
    with seeded(int(rng.integers(2**63))):
        if condition.model.startswith(TORCHVISION):
            layers += _torchvision(condition.model.removeprefix(TORCHVISION), shape, classes)
        else:
            layers.append(_from_factory(condition, example_shape(shape), classes))
        network = nn.Sequential(*layers).cpu().float()
        with torch.no_grad():  # Lazy layers make their weights now.
            network.eval()(torch.zeros(2, math.prod(shape)))
    return network.to(getattr(torch, condition.dtype))


def learner(
    networks: list[nn.Sequential], condition: Condition, data: Prepared, device: torch.device
) -> Learner:
    (network,) = networks  # It draws from torch's global generator, so it trains alone.
    return UserModule(network, condition)


def check(condition: Condition, shape: tuple[int, ...], classes: int) -> str | None:
    """Build it and try it, so that a fault shows before a sweep starts. May return a warning."""
    name = short_name(condition.model)
    part = f"On examples of shape {list(example_shape(shape))}, the network {name}"
    with blamed(part, "Mend the network, or resize the images with --image-size."), seeded(0):
        a, b = (build(condition, shape, classes, np.random.default_rng(i)) for i in range(2))
        alike = all(map(torch.equal, a.parameters(), b.parameters()))
        logits = a.train()(torch.ones(2, math.prod(shape), dtype=getattr(torch, condition.dtype)))
    if not isinstance(logits, Tensor) or logits.shape != (2, classes):
        found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(f"{name} must give logits [2, {classes}] for 2 examples, not {found}.")
    if not logits.requires_grad:
        raise InputError(f"{name} has no parameter that requires a gradient.")
    if alike:
        return f"Every member of {name} starts from the same weights, which raises its LOC."
    return None


def _from_factory(condition: Condition, shape: tuple[int, ...], classes: int) -> nn.Module:
    assert isinstance(condition.model, UserCode)
    factory = condition.model.load()
    name, parameters = short_name(condition.model), inspect.signature(factory).parameters
    needed = [
        key
        for key, p in parameters.items()
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    offered = {"shape": shape, "classes": classes, "num_classes": classes}
    if set(needed) <= offered.keys():
        made = factory(**{key: value for key, value in offered.items() if key in parameters})
    elif len(needed) == 2:
        made = factory(shape, classes)
    else:
        raise InputError(f"{name} needs {', '.join(needed)}. It can be given shape and classes.")
    if not isinstance(made, nn.Module):
        raise InputError(f"{name} must return a torch.nn.Module, not a {type(made).__name__}.")
    return made


def _torchvision(name: str, shape: tuple[int, ...], classes: int) -> list[nn.Module]:
    from torchvision import models

    if name not in (names := models.list_models(models)):
        raise unknown("torchvision architecture", name, names)
    if not is_image(shape):
        raise InputError(f"{name} needs images, and the data are plain rows of features.")
    layers: list[nn.Module] = [_Colour()] if shape[0] == 1 else []
    if (factor := math.ceil(_SMALLEST / min(shape[1:]))) > 1:
        layers.append(nn.Upsample(scale_factor=factor))
    # Auxiliary heads would give several outputs in training.
    options = {"aux_logits": False, "init_weights": True} if name in _AUXILIARY else {}
    return [*layers, models.get_model(name, weights=None, num_classes=classes, **options)]


class _Colour(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.expand(-1, 3, -1, -1)
