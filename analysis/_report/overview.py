"""The main results as a few small tables, printed in a terminal or shown in a notebook."""

import functools
import html
import itertools
import shlex
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pcbias._base.terminal import say, table, warn
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._claims.claim import tally
from pcbias.analysis._claims.setting_findings import subject
from pcbias.analysis._report.content import Content
from pcbias.analysis._report.folder import Read, Report, current_table, write_report
from pcbias.analysis._stats.interval import in_words, of_optional
from pcbias.analysis._tables.derived.axes import Step
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.study import Study

_MOST_ROWS, _MOST_RANKED = 40, 10
_MOST_BESIDE_A_RANKING = 8  # More conditions than this are listed in the report alone.


class Listing(NamedTuple):
    title: str
    header: list[str]
    rows: Sequence[Sequence[object]]
    text_columns: int  # The rest hold numbers.
    remarks: list[str]


def print_report(location: str, all_figures: bool = False) -> None:
    """Write the report and print its results."""
    store = Store(location)

    def answer(report: Report, read: Read) -> None:
        for fault in report.losses:
            warn(fault.in_words(store.location))
        show_results(read, report.studies)

    write_report(store, all_figures, answer)
    show_location(store)


def show_results(read: Read, studies: list[Study]) -> None:
    width = min(shutil.get_terminal_size((100, 0)).columns, 100)
    for listing in _listings(studies, read):
        say(f"\n{listing.title}")
        table(listing.header, listing.rows, listing.text_columns)
        for line in listing.remarks:
            say(textwrap.fill(f"- {line}", width, subsequent_indent="  "))


def show_location(store: Store) -> None:
    location = shlex.quote(store.location)
    say("")
    if store.on_s3:
        say(f"A copy on your own machine: pcbias collect {location} results")
    say(f"MLflow: pcbias ui {location}")
    say(f"Report: {store.report.where('index.html')}")


def as_html(selection: Selection) -> str:
    """For a notebook. It computes the tables in memory, unless the report has them."""
    content = functools.cache(lambda: Content(selection))

    def read(name: str) -> list[Row]:
        found = current_table(name, selection)
        return (content().table(name) if found is None else found).to_pylist()

    def tags(tag: str, items: Sequence[object]) -> str:
        return "".join(f"<{tag}>{html.escape(str(item))}</{tag}>" for item in items)

    return "".join(
        f"{tags('p', [listing.title])}<table><thead><tr>{tags('th', listing.header)}</tr></thead>"
        f"<tbody>{''.join('<tr>' + tags('td', row) + '</tr>' for row in listing.rows)}</tbody>"
        f"</table><ul>{tags('li', listing.remarks)}</ul>"
        for listing in _listings(selection.studies, read)
    )


def _listings(studies: list[Study], read: Read) -> Iterator[Listing]:
    """The main results of the studies that have findings, and then the claims of all of them."""
    results = {row["condition"]: row for row in read("loc") if row["split"] == "train"}
    findings, contrasts = read("findings"), read("contrasts")
    for study in studies:
        if not (own := _of(study, findings)):
            continue
        leads = [row["lead"] for row in own if row["rank"] is None]
        ranked = sorted((r for r in _of(study, contrasts) if r["rank"]), key=lambda r: r["rank"])
        if study.analysis == "audit":
            yield _audit(study, read, leads)
        elif not ranked:
            yield _loc(study, results, leads)
        elif len(study.conditions) > _MOST_BESIDE_A_RANKING:
            yield _ranking(study, ranked, leads)
        else:
            yield from (_ranking(study, ranked, []), _loc(study, results, leads))
    ran = {(study.sweep, data_id) for study in studies for data_id in (study.data_id, None)}
    if claims := [row for row in read("claims") if (row["sweep"], row["data_id"]) in ran]:
        yield _claims(claims)


def _of(study: Study, rows: list[Row]) -> list[Row]:
    return [row for row in rows if (row["sweep"], row["data_id"]) == (study.sweep, study.data_id)]


def _ranking(study: Study, ranked: list[Row], leads: list[str]) -> Listing:
    rows = [
        [
            subject(Step(row["setting"], row["before"], row["after"])),
            row["pairs"],
            in_words(row, "change_kappa", "+.3f"),
            "{accuracy_from:.2f}-{accuracy_to:.2f}".format(**row) if row["pairs_compared"] else "",
            in_words(row, "change_10", "+.2f"),
        ]
        for row in ranked[:_MOST_ROWS]
    ]
    terms = (
        "κ is how far two networks of equal accuracy have the same training examples right, from 0 "
        "by chance to 1. LOC, for 10 networks a side, depends on the pace of training too."
    )
    title = f"Sweep {study.title}: what changes the order of learning, with 95% intervals"
    header = ["", "Pairs", "Change in κ", "At accuracy", "Change in LOC"]
    return Listing(title, header, rows, 1, [terms, *leads])


def _claims(claims: list[Row]) -> Listing:
    quoted = any(row["paper"] is not None for row in claims)
    rows = [
        [
            row["claim"],
            ", ".join(filter(None, [row["part"], row["settings"]])),
            row["dataset"] or "",
            row["conclusion"],
            *["" if row["paper"] is None else row["paper"]] * quoted,
            of_optional(row["measured"], row["low"], row["high"]),
        ]
        for row in claims
    ]
    header = ["Claim", "Part", "Data", "Verdict", *["Paper"] * quoted, "Measured"]
    remark = f"{tally(claims)}. The report gives each one's rule and scale."
    return Listing("Claims, with 95% intervals", header, rows, 4, [remark])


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
