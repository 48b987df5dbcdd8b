"""Do networks still agree on the order of learning when images lose their fine detail?

Run `python examples/own_transform.py`. Add `--set low_pass.cutoff=0.2,0.4` for other cutoffs.
"""

from collections.abc import Callable

import numpy as np

import pcbias


@pcbias.transform
def low_pass(train: pcbias.TrainingSplit, *, cutoff: float) -> Callable[[np.ndarray], np.ndarray]:
    """Keep the spatial frequencies up to `cutoff` cycles a pixel, at the images' old contrast."""
    height, width = train.x.shape[2:]
    kept = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) <= cutoff

    def blur(images: np.ndarray) -> np.ndarray:
        return np.fft.irfft2(np.fft.rfft2(images) * kept, s=(height, width))

    # Less variance would act as a lower learning rate. The gain is fitted on the training split.
    gain = train.x.std() / blur(train.x).std()
    return lambda images: gain * blur(images)


sweep = pcbias.Sweep(
    "low-pass",
    quick=pcbias.Grid(
        dataset="digits",
        transform=[None, low_pass(cutoff=[0.15, 0.25, 0.4])],
        width=64,
        lr=0.002,
        epochs=20,
        members=12,
    ),
)

if __name__ == "__main__":
    sweep.main()
