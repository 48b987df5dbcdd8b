"""When raw against whitened data is no test of whitening. Findings and claims both ask."""

import functools
import math
from collections.abc import Callable

from pcbias._conditions.condition import BY_CHANNEL, Condition
from pcbias._data.spectrum import CENTRED, effective_pcs, is_white, stored_name
from pcbias._data.transforms.whiten import makes_orthogonal
from pcbias.analysis._tables.evidence import Evidence, once


def untested_whitening(evidence: Evidence, whitened: Condition) -> str:
    """Why this condition's whitening tests nothing. Empty if it does test something."""
    data = evidence.study.data
    if makes_orthogonal(whitened, data["train"], math.prod(data["shape"])):
        return (
            "There are no more training examples than dimensions, so whitening makes them nearly "
            "orthogonal, whatever their spectrum was. Cap the rank with whiten_rank."
        )
    if whitened.transform != "none":  # Only the spectrum of the untransformed data is stored.
        return ""
    return _white_already(evidence)(whitened.standardise)


@once
def _white_already(evidence: Evidence) -> Callable[[str], str]:
    return functools.cache(functools.partial(_white_under, evidence))


def _white_under(evidence: Evidence, rule: str) -> str:
    """Why the data, standardised by this rule, need no whitening. Empty if they do need it."""
    data, basis = evidence.study.data, stored_name(CENTRED, rule)
    if not evidence.store.has_spectrum(data["data_id"], basis):
        return ""
    values = evidence.store.spectrum(data["data_id"], basis, directions=False).eigenvalues
    # Constant features don't count, and with few examples the rank doesn't show how many they are.
    q = len(values) if len(values) < data["train"] - 1 else math.prod(data["shape"])
    if not is_white(effective_pcs(values), data["train"], q):
        return ""
    why = "The standardised data are as good as white already, so whitening has nothing to remove."
    remedy = " If the features' own scales matter, keep them with standardise=global."
    return why + remedy * (rule == BY_CHANNEL)
