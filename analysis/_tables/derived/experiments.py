"""The tables whose rows come from experiments: `findings`, `claims` and `figures`."""

from pcbias.analysis._tables.declaration import (
    DATA_ID,
    DATASET,
    SWEEP,
    DerivedTable,
    number,
    text,
    whole,
)

FINDINGS = DerivedTable(
    "findings",
    "finding",
    [
        SWEEP,
        DATA_ID,
        text("lead", "The finding, in a sentence or two"),
        text("detail", "The numbers behind it, or what to do about it"),
        whole("rank", "If it is a setting's effect, its rank in the table contrasts"),
    ],
    from_experiments=True,
)

CLAIMS = DerivedTable(
    "claims",
    "claim, part and set of conditions",
    [
        text("claim", "The claim's id"),
        text("part", "What tells apart the rows of one claim"),
        text("settings", "Those that tell apart the rows of one part, if it has several"),
        text("verdict", "reproduced, not reproduced or undecided"),
        text("conclusion", "The verdict as shown: a user's hypothesis is supported, or not"),
        text("says", "The claim, in words"),
        text("rule", "The statistic, and the range in which it supports the claim"),
        text("note", "Why the claim is undecided, and any other remark"),
        SWEEP,
        DATASET,
        DATA_ID,
        text("scale", "The numbers of members and examples, and the networks' size, in words"),
        text("conditions", "The ids of the conditions that it was judged on, separated by spaces"),
        whole("members", "The members of the smallest of those conditions"),
        number("paper", "The published value of the statistic, if there is one"),
        number("measured", "The statistic, as measured here"),
        number("low", "The lower end of its 95% interval, over members"),
        number("high", "The upper end of its 95% interval, over members"),
    ],
    from_experiments=True,
)

FIGURES = DerivedTable(
    "figures",
    "figure",
    [
        SWEEP,
        DATASET,
        DATA_ID,
        text("experiment", "The experiment that draws it. A user's is user:NAME"),
        text("name", "The name that Results.figure takes"),
        text("condition", "The condition's id, if the figure shows only one"),
        text("caption", "What the figure shows"),
    ],
    from_experiments=True,
)
