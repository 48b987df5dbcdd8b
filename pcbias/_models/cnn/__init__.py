"""The paper's convolutional networks: st-VGG, its linear twin, and VGG-19."""

from pcbias._conditions.settings import Condition
from pcbias._data.dataset import Outline
from pcbias._models.classifier import (
    Classifier,
    ClassifierCost,
    Size,
    largest_stack,
    require_images,
)

_SIZES = {
    "stvgg": Size(1.2e6, 4.5e7, 3e5),
    "linear-stvgg": Size(1.2e6, 4.5e7, 1.5e5),
    "vgg19": Size(2e7, 4e8, 1e6),
}
_GPU_STREAMS_BYTES = 7e8  # For a block's networks, each on a CUDA stream of its own.


class CnnCost(ClassifierCost):
    @property
    def size(self) -> Size:
        c, (_, height, width) = self.condition, self.data.shape
        smallest = 1 if c.model == "vgg19" else 0.25  # Smaller images are enlarged.
        return _SIZES[c.model].scaled(c.filter_scale, max(height * width / 32**2, smallest))

    def stack(self, on_gpu: bool) -> int:
        return largest_stack(min(10, _GPU_STREAMS_BYTES / self.memory)) if on_gpu else 1

    def gpu_share(self, members: int) -> float:
        """VGG-19 keeps a whole card busy."""
        return 1.0 if self.condition.model == "vgg19" else super().gpu_share(members)

    def gpu_memory(self, members: int) -> float:
        """A stream caches memory for ordinary steps, for its graphs, and for evaluation."""
        return 3 * super().gpu_memory(members)


class Cnn(Classifier):
    cost = CnnCost

    def validate(self, condition: Condition, data: Outline | None) -> None:
        assert data is not None
        require_images(condition.model, "Use model=linear or model=mlp", data)
        super().validate(condition, data)


FAMILY = Cnn()
