"""A network that isn't built in: the user's own, one of torchvision's, or a recorded loop's."""

import contextlib
import functools
import inspect
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.condition import TORCHVISION, Condition
from pcbias._conditions.part import Part
from pcbias._conditions.recorded import RECORDED
from pcbias._conditions.user_code.calling import blamed, seeded
from pcbias._conditions.user_code.code import checked_version, short_name
from pcbias._data.dataset import example_shape, is_image
from pcbias._models.classifier import TRAINING, Classifier, ClassifierCost, Size
from pcbias._models.model import Cost, Model

if TYPE_CHECKING:
    from torch import Tensor, nn

_OFFERED = ("shape", "classes", "num_classes")
_GUESS = Size(1e7, 4e7, 3e5)  # About a ResNet-18.


class UserCost(ClassifierCost):
    @property
    def size(self) -> Size:
        _, height, width = self.data.shape
        return _GUESS.scaled(1, max(height * width / 32**2, 0.25))

    @property
    def checkpoint_bytes(self) -> float:
        return 0  # The guess may be far too large. The first checkpoint will tell.


@dataclass(frozen=True, eq=False, repr=False)
class Network(Classifier):
    """A function or a class that builds an `nn.Module`. It needs no decorator."""

    supplied = 0
    other_values = f"Or use {TORCHVISION}NAME."

    _: KW_ONLY
    takes: frozenset[str] = TRAINING
    cost: Callable[[Condition, Any], Cost] = UserCost

    def __post_init__(self) -> None:
        if hasattr(self.function, "state_dict") and not isinstance(self.function, type):
            raise InputError(
                "model is a network that has been built already, and every member needs its own. "
                "Give its class, or a function of (shape, classes) that builds one. To "
                "sweep one of its arguments, use the setting NAME.ARGUMENT."
            )
        super().__post_init__()

    @classmethod
    def adopt(cls, given: object) -> Part | str | None:
        if isinstance(given, str):
            return given if re.fullmatch(rf"{TORCHVISION}\w+", given) else None
        if isinstance(given, Part) or not callable(given):
            return super().adopt(given)
        return cls(given)

    @classmethod
    def unlisted(cls, label: str) -> Part:
        return _RECORDED if label.startswith(RECORDED) else super().unlisted(label)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """With parameters alone, the same part with those values. Otherwise it builds a network.

        A function that needs no shape or classes always builds one, since any call could mean that.
        """
        lacking = _needed(self.function) - self.parameters.keys()
        if lacking and keywords and not arguments and keywords.keys() <= self.parameters.keys():
            return self.with_axes(keywords)
        return self.function(*arguments, **keywords)

    def build(
        self,
        condition: Condition,
        shape: tuple[int, ...],
        classes: int,
        rng: np.random.Generator,
        device: str = "cpu",
    ) -> "nn.Sequential":
        """The user's module sees images, or else rows of features.

        Its first call is on `device`, since it may keep what it makes there.
        """
        import torch
        from torch import nn

        from pcbias._models import torchvision_models
        from pcbias._models.user_tryout import REMEDY

        layers: list[nn.Module] = [nn.Unflatten(1, shape) if is_image(shape) else nn.Identity()]
        name = short_name(condition.model)
        subject = f"On examples of shape {list(example_shape(shape))}, the network {name}"
        with blamed(subject, REMEDY), seeded(int(rng.integers(2**63))):
            if name.startswith(TORCHVISION):
                layers += torchvision_models.layers(name.removeprefix(TORCHVISION), shape, classes)
            else:
                layers.append(_from_factory(condition, example_shape(shape), classes))
            network = nn.Sequential(*layers).cpu().float()
            with _moving_to(device, network):
                _make_lazy_weights(network, torch.zeros(2, math.prod(shape), device=device))
        return network.eval().to(device, getattr(torch, condition.dtype))

    @functools.cached_property
    def _keywords(self) -> dict[str, inspect.Parameter]:
        """Two arguments with no default are the shape and the classes, whatever their names."""
        needed = _needed(self.function)
        supplied = {*_OFFERED, *(needed if len(needed & {*_OFFERED}) < 2 else ())}
        return {
            key: p
            for key, p in self._signature.parameters.items()
            if key not in supplied and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }

    def _shows(self, default: object) -> bool:
        """A network may have many defaults, so only the values that a grid gives are stored."""
        return False


_RECORDED = Model(lambda: None, takes=frozenset({"epochs"}), uses_data=lambda _: False)


@overload
def network(factory: Callable[..., Any], /, *, version: str | int | None = None) -> Network: ...
@overload
def network(*, version: str | int | None = None) -> Callable[[Callable[..., Any]], Network]: ...
def network(factory: Any = None, /, *, version: str | int | None = None) -> Any:
    """Make a function or a class that builds a network into a part, with parameters to sweep.

    `version` names the code in ids, in place of its hash, so that members are retrained only when
    the version changes.
    """
    return Network.declare(factory, {"version": checked_version(version)}, {})


def _needed(factory: Callable[..., Any]) -> set[str]:
    return {
        key
        for key, p in inspect.signature(factory).parameters.items()
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def _from_factory(condition: Condition, shape: tuple[int, ...], classes: int) -> "nn.Module":
    from torch import nn

    (call,) = condition.calls("model")
    factory, name = call.load(), short_name(call.label)
    parameters, needed = inspect.signature(factory).parameters, _needed(factory)
    offered = dict(zip(_OFFERED, (shape, classes, classes), strict=True))
    if needed <= offered.keys():
        made = factory(**{key: value for key, value in offered.items() if key in parameters})
    elif len(needed) == 2:
        made = factory(shape, classes)
    else:
        names = ", ".join(key for key in parameters if key in needed)
        raise InputError(f"{name} needs {names}. It can be given shape and classes.")
    if not isinstance(made, nn.Module):
        raise InputError(f"{name} must return a torch.nn.Module, not a {type(made).__name__}.")
    return made


@contextlib.contextmanager
def _moving_to(device: str, network: "nn.Module") -> Iterator[None]:
    """A card's generator draws other numbers, so torch's lazy layers move once they have weights.

    A user's own kind of lazy layer moves at once, since it may make its weights from its input.
    """
    from torch import nn

    def move(layer: nn.Module, _: object) -> None:
        layer.to(device)

    def is_torchs_lazy(layer: nn.Module) -> bool:
        method = getattr(layer, "initialize_parameters", None)
        return getattr(method, "__module__", "").startswith("torch.")

    waiting = [layer for layer in network.modules() if is_torchs_lazy(layer)]
    later = {id(t) for layer in waiting for t in (*layer.parameters(), *layer.buffers())}
    network._apply(lambda t: t if id(t) in later else t.to(device))
    with contextlib.ExitStack() as hooks:
        for layer in waiting:  # These hooks run after a layer's own, which draws its weights.
            hooks.enter_context(layer.register_forward_pre_hook(move))
        yield


def _make_lazy_weights(network: "nn.Module", x: "Tensor") -> None:
    """Eval mode leaves batch norm's statistics alone, so train mode is a last resort."""
    import torch
    from torch import nn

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
