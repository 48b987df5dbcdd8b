"""Builds a network that isn't built in: the user's own, or one of torchvision's."""

import inspect
import math

import numpy as np
import torch
from torch import Tensor, nn

from pcbias._base.errors import InputError
from pcbias._conditions.models import TORCHVISION
from pcbias._conditions.settings import Condition
from pcbias._conditions.user_code.calling import blamed, seeded
from pcbias._conditions.user_code.code import UserCode, short_name
from pcbias._data.dataset import example_shape, is_image
from pcbias._data.prepare import Prepared
from pcbias._models.user import torchvision_models
from pcbias._training.steps.learner import Learner
from pcbias._training.steps.user_module import UserModule

REMEDY = "Mend the network, or resize the images with --image-size."


def build(
    condition: Condition, shape: tuple[int, ...], classes: int, rng: np.random.Generator
) -> nn.Sequential:
    """The user's module sees images, or else rows of features."""
    layers: list[nn.Module] = [nn.Unflatten(1, shape) if is_image(shape) else nn.Identity()]
    part = f"On examples of shape {list(example_shape(shape))}, the network"
    with blamed(f"{part} {short_name(condition.model)}", REMEDY), seeded(int(rng.integers(2**63))):
        if condition.model.startswith(TORCHVISION):
            name = condition.model.removeprefix(TORCHVISION)
            layers += torchvision_models.layers(name, shape, classes)
        else:
            layers.append(_from_factory(condition, example_shape(shape), classes))
        network = nn.Sequential(*layers).cpu().float()
        _make_lazy_weights(network, torch.zeros(2, math.prod(shape)))
    return network.eval().to(getattr(torch, condition.dtype))


def learner(
    networks: list[nn.Sequential], condition: Condition, data: Prepared, device: torch.device
) -> Learner:
    (network,) = networks  # It draws from the global generators, so it trains alone.
    return UserModule(network, condition)


def _make_lazy_weights(network: nn.Module, x: Tensor) -> None:
    """Eval mode leaves batch norm's statistics alone, so train mode is a last resort."""

    def still_lazy() -> list[str]:
        tensors = (*network.named_parameters(), *network.named_buffers())
        return [name for name, tensor in tensors if nn.parameter.is_lazy(tensor)]

    for training in (False, True):
        try:
            with torch.no_grad():
                network.train(training)(x.clone())
        except Exception:
            if still_lazy():  # If not, it may refuse only these zeros. The tryout has real rows.
                raise
        if not (lazy := still_lazy()):
            return
    raise InputError(
        f"It never calls the lazy layer of {lazy[0].partition('.')[2]}, so that has no size. "
        "Remove the layer, or give it its size."
    )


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
