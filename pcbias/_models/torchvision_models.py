"""torchvision's architectures, behind the layers that give them images of a size they take."""

import math
from typing import Any

from torch import Tensor, nn

from pcbias._base.errors import InputError, unknown
from pcbias._data.dataset import is_image

# Most of the networks halve an image five times, and so need 32 pixels.
_SMALLEST = {"alexnet": 63, "inception_v3": 75}
_AUXILIARY = ("googlenet", "inception_v3")
_MAXVIT_SIDE = 224  # Its windows of 7 must tile the image after five halvings.


def layers(name: str, shape: tuple[int, ...], classes: int) -> list[nn.Module]:
    from torchvision import models

    if name not in (names := models.list_models(models)):
        raise unknown("torchvision architecture", name, names)
    if not is_image(shape):
        raise InputError(f"{name} needs images, and the data are plain rows of features.")
    found: list[nn.Module] = [_Colour()] if shape[0] == 1 else []
    # Auxiliary heads would be trained by nothing.
    options: dict[str, Any] = (
        {"aux_logits": False, "init_weights": True} if name in _AUXILIARY else {}
    )
    factor = math.ceil(_SMALLEST.get(name, 32) / min(shape[1:]))
    height, width = (factor * side for side in shape[1:])
    size = None
    if name.startswith("vit_"):  # It takes a square of whole patches, whose side ends its name.
        options["image_size"] = _rounded_up(max(height, width), int(name.rpartition("_")[2]))
        size = options["image_size"], options["image_size"]
    elif name.startswith("maxvit_"):
        size = options["input_size"] = (_rounded_up(max(height, width), _MAXVIT_SIDE),) * 2
    if size and size != tuple(shape[1:]):
        found.append(nn.Upsample(size))
    elif factor > 1:
        found.append(nn.Upsample(scale_factor=factor))
    return [*found, models.get_model(name, weights=None, num_classes=classes, **options)]


def _rounded_up(side: int, unit: int) -> int:
    return unit * math.ceil(side / unit)


class _Colour(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.expand(-1, 3, -1, -1)
