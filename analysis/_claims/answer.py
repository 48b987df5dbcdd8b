"""The report's first screen: which setting matters most, in which direction, and how surely."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from pcbias._base.words import count
from pcbias._conditions.condition import SETTINGS
from pcbias.analysis._claims.setting_findings import (
    PLAIN,
    clear_pairs,
    cut_short,
    effect_in_words,
    key_of,
    subject,
)
from pcbias.analysis._stats.consistency import SLIGHT
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.derived.axes import Mean, ranking
from pcbias.analysis._tables.evidence import Evidence

_MOST_ROWS = 20
_SPELLED_OUT = {"Changing lr ": "Changing the learning rate ", " PCs": " principal components"}
# What a change of a setting is, where its declaration would tell a newcomer too little.
_GLOSSES = {
    ("whiten", "zca"): "Every direction in the inputs gets the same variance",
    ("labels", "shuffled"): "The training labels are dealt out at random",
    ("amplify", "top"): "The inputs' directions of most variance are stretched",
    ("amplify", "bottom"): "The inputs' directions of least variance are stretched",
}
_PLAIN_ENOUGH = {"lr", "model", "transform", "loss", "optimizer"}


@dataclass(frozen=True, eq=False)
class Effect:
    """One row of the ranking."""

    key: str
    subject: str
    words: str  # The rest of its sentence.
    gloss: str
    kappa: Interval
    pairs: int
    doubtful: bool  # Whether convergence alone may explain it.

    @property
    def clear(self) -> bool:
        return self.kappa.low > 0 or self.kappa.high < 0


@dataclass(frozen=True)
class Answer:
    headline: str
    sureness: str
    caution: str
    effects: list[Effect]
    reach: float  # The figure's axis runs from -reach to reach.


def answer(evidence: Evidence) -> Answer | None:
    """None if no setting has a pair of sound conditions."""
    if not (means := ranking(evidence)[:_MOST_ROWS]):
        return None
    # A large estimate that may be zero would otherwise stand above the answer.
    effects = dict(sorted(((_effect(mean), mean) for mean in means), key=lambda e: not e[0].clear))
    ends = [abs(end) for each in effects for end in each.kappa if not math.isnan(end)]
    reach = _rounded_up(max([SLIGHT, *ends]))
    if not (clear := [each for each in effects if each.clear]):
        return Answer(*_without_a_clear_effect([*effects]), "", [*effects], reach)
    first = clear[0]
    others = [each for each in effects if each is not first]
    rivals = [each for each in others if _size(each)[1] >= _size(first)[0]]
    if not others:
        headline = f"{first.subject} {first.words}."
    else:
        rank = "has the largest clear effect" if rivals else "matters most"
        headline = f"{first.subject} {rank}: it {first.words}."
    sureness = " ".join(_sureness(first, effects[first], others, rivals))
    return Answer(headline, sureness, _caution(effects[first], clear), [*effects], reach)


def _effect(mean: Mean) -> Effect:
    (step,), name = mean.steps, subject(mean.steps[0])
    for short, whole in _SPELLED_OUT.items():
        name = name.replace(short, whole)
    declared = step.setting in SETTINGS.keys() - _PLAIN_ENOUGH
    means = f"{step.setting}: {_lower(SETTINGS[step.setting].means)}" if declared else ""
    gloss = _GLOSSES.get((step.setting, str(step.after)), means) if step.before in PLAIN else means
    words, pairs = effect_in_words(mean), len(mean.differences)
    return Effect(key_of(mean), name, words, gloss, mean.kappa, pairs, bool(cut_short(mean)))


def _size(effect: Effect) -> tuple[float, float]:
    """The least and the most that its interval allows. They are NaN if it has none."""
    least, most = sorted(map(abs, effect.kappa[1:]))
    return least * effect.clear, most


def _without_a_clear_effect(effects: list[Effect]) -> tuple[str, str]:
    if not (sizes := [most for _, most in map(_size, effects) if not math.isnan(most)]):
        why = "Each pair needs three networks in each condition, and some accuracy that both reach."
        return "These results can't tell what changes the order of learning.", why
    why = (
        f"Every 95% interval includes zero. They allow changes in κ of up to {max(sizes):.3f}, "
        f"where {SLIGHT} counts as slight."
    )
    judged = "No setting" if len(sizes) == len(effects) else "No setting that could be judged"
    return f"{judged} clearly changes the order of learning.", why


def _sureness(
    first: Effect, mean: Mean, others: list[Effect], rivals: list[Effect]
) -> Iterator[str]:
    (least, most), rises, n = _size(first), first.kappa.value > 0, len(mean.compared)
    yield (
        f"It {'raises' if rises else 'lowers'} the networks' error consistency (κ) by "
        f"{abs(first.kappa.value):.3f}, with a 95% interval from {least:.3f} to {most:.3f}."
    )
    if n > 1:
        same, opposite = clear_pairs(mean)[:: -1 if rises else 1]
        against = f", and clearly opposite in {opposite:,}" * bool(opposite)
        if same:
            some = "each" if same == n else f"{same:,}"
            pairs = count(n, "pair") + " that could be compared" * (n < len(mean.differences))
            yield f"Taken one at a time, it is clear in {some} of the {pairs}{against}."
    if rivals:
        more = f" and {count(len(rivals) - 1, 'other change')}" * (len(rivals) > 1)
        yield f"The intervals leave room for {_lower(rivals[0].subject)}{more} to matter as much."
    elif judged := [each for each in others if not math.isnan(each.kappa.low)]:
        yield "No other setting's interval reaches that size."
        if unjudged := len(others) - len(judged):
            yield f"{count(unjudged, 'other change')} can't be judged."


def _caution(mean: Mean, clear: list[Effect]) -> str:
    if not (ends := cut_short(mean)):
        return ""
    sound = next((each for each in clear if not each.doubtful), None)
    return (
        f"The more consistent networks stop learning at an accuracy of {ends[0]:.2f} (the others "
        f"reach {ends[1]:.2f}), and networks grow alike as they stop, which may explain this."
    ) + (f" The largest effect without that doubt is {_lower(sound.subject)}." if sound else "")


def _lower(text: str) -> str:
    """For the middle of a sentence. An acronym stays as it is."""
    return text if text[1].isupper() else text[0].lower() + text[1:]


def _rounded_up(value: float) -> float:
    """To a number whose half is round too."""
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10) if step * unit >= value * (1 - 1e-9))
