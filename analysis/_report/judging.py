"""Runs one built-in experiment on every condition that suits it, in any stores and sweeps.

Those conditions are pooled as if one sweep had trained them, and that sweep gets a report.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence

from pcbias._base.errors import InputError, unknown
from pcbias._base.terminal import say, warn
from pcbias._base.words import count
from pcbias._conditions.condition import LEARNING_TABLES, SETTINGS
from pcbias._store.files import Damaged
from pcbias._store.inventory import Inventory
from pcbias._store.pool import Pool
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._claims.claim import UNDECIDED, Result
from pcbias.analysis._claims.experiment import Experiment
from pcbias.analysis._report.destination import scripts_folder
from pcbias.analysis._report.folder import Read, Report, read_table, write_report
from pcbias.analysis._report.overview import show_location, show_results
from pcbias.analysis._tables.evidence import Evidence, Unscored
from pcbias.analysis._tables.selection import OF_A_STUDY, Selection
from pcbias.analysis._tables.study import find_studies

_MOST_NAMED = 3  # Sweeps in the pooled one's name, which goes into the names of files.
_MOST_REASONS = 8


def judge(
    experiment: Experiment,
    locations: Sequence[str],
    where: Mapping[str, list[str]],
    out: str | None,
    all_figures: bool,
) -> None:
    """Write its figures and tables, and print its verdicts. Raises if there is nothing to judge."""
    pool = Pool(locations)
    store, sweeps = pool.stores[0], {(row["sweep"], row["analysis"]) for row in pool.sweeps()}
    whole_store = len(pool.stores) == 1 and not where and out is None
    folder = scripts_folder(experiment.name, out, store)
    left_out = _keep_suitable(pool, experiment, where)
    # The report of a store that holds only this experiment's own sweep is all that is asked for.
    own_sweep = whole_store and [analysis for _, analysis in sweeps] == [experiment.name]
    pool.report_in(folder)
    judged = store if own_sweep else pool

    def answer(report: Report, read: Read) -> None:
        show_results(read, [study for study in report.studies if study.analysis == experiment.name])

    write_report(judged, all_figures, answer)
    _show_doubts(judged)
    if not own_sweep:
        say(f"\n{left_out}" * bool(left_out))
        listed = sum(not row["condition"] for row in read_table(pool, "figures"))
        if (more := listed - len(list(folder.glob("figures/*.png")))) > 0:
            say(f"--all-figures draws {count(more, 'more figure')}.")
        say(f"Figures, tables and their page: {folder / 'index.html'}")
    if whole_store:
        write_report(store, all_figures)
        show_location(store)


def _keep_suitable(pool: Pool, experiment: Experiment, where: Mapping[str, list[str]]) -> str:
    """Make the pool into one sweep of what can be judged. Returns what it left out, in words."""
    needs = experiment.needs
    assert needs, "Every built-in experiment declares them."
    selection = Selection(pool, Inventory(), pool.conditions(), find_studies(pool))
    selection, rest = selection.narrowed(where)
    if rest:
        raise unknown("setting", next(iter(rest)), [*OF_A_STUDY, "condition", *SETTINGS])
    chosen = {(study.sweep, id) for study in selection.studies for id in study.conditions}
    objections = {id: needs.objection(selection.conditions[id]) for _, id in sorted(chosen)}
    asked = [row for row in pool.sweeps() if (row["sweep"], row["condition"]) in chosen]
    pool.keep(asked := [row for row in asked if not objections[row["condition"]]])
    for store, fault in pool.losses():
        warn(fault.in_words(store.location))

    pool.keep(_as_one_sweep(asked, experiment, pool.inventory()))
    remarks, ids = [_left_out(Counter(filter(None, objections.values())))], set[str]()
    for evidence in Selection(
        pool, pool.inventory(), pool.conditions(), find_studies(pool)
    ).evidence:
        try:
            ids.update(evidence.study.conditions if _has_work(experiment, evidence) else ())
        except (Damaged, Unscored) as error:
            remarks.append(f"Left out {evidence.study.label}: {error}")
    remark = "\n".join(filter(None, remarks))
    if not ids:
        stores = ", ".join(store.location for store in pool.stores)
        first = (
            f"{experiment.name} has nothing to judge in {stores}{', with --where' * bool(where)}."
        )
        raise InputError(
            "\n".join(filter(None, [first, remark, needs.in_words(experiment.measure)]))
        )
    pool.keep(_as_one_sweep(asked, experiment, pool.inventory(), ids))
    return remark


def _as_one_sweep(
    asked: list[Row],
    experiment: Experiment,
    inventory: Inventory,
    ids: Container[str] | None = None,
) -> list[Row]:
    """Rows of `sweeps`, one for each condition."""
    by_id = defaultdict(list)
    for row in (row for row in asked if ids is None or row["condition"] in ids):
        by_id[row["condition"]].append(row)
    names = sorted({row["sweep"] for rows in by_id.values() for row in rows})
    if len(names) > _MOST_NAMED:
        names = [names[0], f"{len(names) - 1}-more"]

    def tables(id: str) -> list[str]:
        """A member that lacks one of these is left out, so another sweep's extras aren't listed."""
        stored = [{*row["measurements"]} for row in inventory.in_state(id, "done")]
        common = set.intersection(*({*row["measurements"]} for row in by_id[id]), *stored)
        needed = {*LEARNING_TABLES, "held_out", *experiment.measure} & set().union(*stored)
        return sorted(common | needed)

    return [
        {
            "sweep": "+".join(names),
            "condition": id,
            "analysis": experiment.name,
            "members": max(row["members"] for row in rows),
            "measurements": tables(id),
            "latest": any(row["latest"] for row in rows),
        }
        for id, rows in by_id.items()
    ]


def _has_work(experiment: Experiment, evidence: Evidence) -> bool:
    if not experiment.claims:
        return bool(evidence.ensembles())
    return any(isinstance(output, Result) for output in experiment(evidence))


def _left_out(objections: Counter[str]) -> str:
    most = objections.most_common(_MOST_REASONS)
    some = "; ".join(f"{n:,} with {setting}" for setting, n in most)
    total, more = (
        count(objections.total(), "condition"),
        "; and others" * (len(objections) > len(most)),
    )
    return some and f"Left out {total} that it isn't about: {some}{more}."


def _show_doubts(store: Store) -> None:
    """Why claims are undecided."""
    claims = defaultdict[str, dict[str, None]](dict)
    for row in (row for row in read_table(store, "claims") if row["verdict"] == UNDECIDED):
        claims[row["note"]][row["claim"]] = None
    for note, ids in list(claims.items())[:_MOST_REASONS]:
        say(f"- Undecided, {', '.join(ids)}: {note}")
