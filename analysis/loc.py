"""Learning Order Constancy: do the networks agree on the order, and what changes that?"""

from collections.abc import Iterator

from pcbias.analysis._claims.evidence import Evidence
from pcbias.analysis._claims.experiment import Experiment
from pcbias.analysis._claims.findings import findings
from pcbias.analysis._claims.outputs import Layout, Output, Rows
from pcbias.analysis._script import main


def _outputs(evidence: Evidence) -> Iterator[Output]:
    # Every run reads this file, and only a report should wait for Matplotlib.
    from pcbias.analysis._figures import forecast, overview
    from pcbias.analysis._report.loc_section import LocSection

    study, found = evidence.study, findings(evidence)
    keys = {"sweep": study.sweep, "data_id": study.data_id}
    yield Rows("findings", [keys | finding._asdict() for finding in found])
    yield from overview.pictures(evidence)
    if examples := overview.examples(evidence):
        yield from examples.pictures
        yield Rows("score_correlations", examples.correlations)
    yield from forecast.outputs(evidence)
    yield Layout("loc.html", LocSection(evidence.statistics, found, examples))


def _caution(members: int) -> str | None:
    too_few = "LOC needs 2 members, its interval 4, and the fastest 20% needs 6."
    return too_few if members < 4 else None


assess = Experiment(_outputs, caution=_caution)

if __name__ == "__main__":
    main(__file__)
