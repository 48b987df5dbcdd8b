"""The measurements that a sweep may ask for, by the name of their table."""

from collections.abc import Callable

from pcbias._measure.convergence import Convergence
from pcbias._training.measure.base import Measure, Setup
from pcbias._training.measure.probes import Penultimate, Projections
from pcbias._training.measure.theory import Evolution, GradientScale, StepResidual

MEASURES: dict[str, Callable[[Setup], Measure]] = {
    "convergence": Convergence,
    "evolution": Evolution,
    "gradient_scale": GradientScale,
    "penultimate": Penultimate,
    "projections": Projections,
    "step_residual": StepResidual,
}
