from pcbias._data.transforms import too_few_pcs as _too_few
from pcbias._models import _Family as Family  # noqa: F401
from pcbias._models.model import Cost, Resumable, Trainer  # noqa: F401  # moved


def too_few_pcs(*arguments):  # moved
    return next(_too_few(*arguments), None)
