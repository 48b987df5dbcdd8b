"""The main results in a few small tables, for a terminal or a notebook."""

import html
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pcbias._store.ledger import Row
from pcbias.analysis._claims.claim import tally
from pcbias.analysis._stats.interval import in_words, of_optional
from pcbias.analysis._tables.study import Study

_MOST_ROWS, _MOST_RANKED = 40, 10
Read = Callable[[str], list[Row]]  # One of the report's tables, by its name.


class Listing(NamedTuple):
    title: str
    header: list[str]
    rows: Sequence[Sequence[object]]
    text_columns: int  # The rest hold numbers.
    remarks: list[str]


def overview(studies: list[Study], read: Read) -> Iterator[Listing]:
    """LOC for the studies that have findings, and then the claims of all of them."""
    results = {row["condition"]: row for row in read("loc") if row["split"] == "train"}
    findings = read("findings")
    for study in studies:
        own = (r for r in findings if (r["sweep"], r["data_id"]) == (study.sweep, study.data_id))
        if not (leads := [row["lead"] for row in own]):
            continue
        yield (
            _audit(study, read, leads) if study.analysis == "audit" else _loc(study, results, leads)
        )
    ran = {(study.sweep, data_id) for study in studies for data_id in (study.data_id, None)}
    if claims := [row for row in read("claims") if (row["sweep"], row["data_id"]) in ran]:
        rows = [
            [
                *(row[key] or "" for key in ("claim", "part", "dataset", "verdict", "paper")),
                of_optional(row["measured"], row["low"], row["high"]),
            ]
            for row in claims
        ]
        header = ["Claim", "Part", "Data", "Verdict", "Paper", "Ours"]
        remark = f"{tally(claims)}. The report gives each one's rule and scale."
        yield Listing("Claims, with 95% intervals", header, rows, 4, [remark])


def _audit(study: Study, read: Read, leads: list[str]) -> Listing:
    audited = any(c.holdout for c in study.conditions.values()) and "no audit" not in leads[0]
    own = (
        row for row in (read("audit") if audited else ()) if row["condition"] in study.conditions
    )
    rows = [
        [
            row["name"],
            row["class_name"],
            row["suggested_class"],
            f"{row['held_out_confidence']:.3f}",
        ]
        for row in itertools.islice(own, _MOST_RANKED)
    ]
    header = ["Example", "Label", "Suggested", "Confidence in the label"]
    return Listing(f"Sweep {study.title}: the least likely labels", header, rows, 3, leads)


def _loc(study: Study, results: dict[str, Row], leads: list[str]) -> Listing:
    found = [(id, results[id]) for id in study.conditions if id in results]
    rows = [
        [*study.row_of(id), row["n_per_side"], in_words(row, "r"), in_words(row, "r_fastest")]
        for id, row in found[:_MOST_ROWS]
    ]
    if len(found) > _MOST_ROWS:
        leads = [f"The report has {len(found) - _MOST_ROWS:,} more conditions.", *leads]
    title = f"Sweep {study.title}: training split, N networks a side, 95% intervals"
    return Listing(
        title, [*study.headings, "N", "LOC", "Fastest 20%"], rows, len(study.headings), leads
    )


def as_html(studies: list[Study], read: Read) -> str:
    def tags(tag: str, items: Sequence[object]) -> str:
        return "".join(f"<{tag}>{html.escape(str(item))}</{tag}>" for item in items)

    return "".join(
        f"{tags('p', [listing.title])}<table><thead><tr>{tags('th', listing.header)}</tr></thead>"
        f"<tbody>{''.join('<tr>' + tags('td', row) + '</tr>' for row in listing.rows)}</tbody>"
        f"</table><ul>{tags('li', listing.remarks)}</ul>"
        for listing in overview(studies, read)
    )
