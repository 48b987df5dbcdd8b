"""Learning curves for each group of examples."""

from collections import Counter

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pcbias._base.words import least_to_most
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import wrap
from pcbias.analysis._tables.derived.group_curves import group_curves
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble

_MOST_PANELS = 4


def by_group(evidence: Evidence, focus: list[str]) -> Figure:
    """A column for each condition, and a row for each split. It shows the largest groups."""
    study, ids = evidence.study, focus[:_MOST_PANELS]
    sizes = Counter(filter(None, evidence.store.groups(study.data_id) or ()))
    shown = sorted(name for name, _ in sizes.most_common(len(plots.CATEGORIES)))
    colours = dict(zip(shown, plots.CATEGORIES, strict=False))
    members = [evidence.summaries[id].members for id in ids]
    found = [
        group_curves(StoredEnsemble(evidence, *each)) for each in zip(ids, members, strict=True)
    ]
    figure, axes = plots.grid(len(found[0]) * len(ids), len(ids), (3.2, 2.4), sharey=True)
    for column, (id, splits) in enumerate(zip(ids, found, strict=True)):
        axes[column].set_title(wrap(study.name(id), 34))
        for ax, (split, curves) in zip(axes[column :: len(ids)], splits.items(), strict=True):
            for i, name in enumerate(curves.names):
                if name in colours and (saw := curves.examples[:, i] > 0).any():
                    plots.by_epoch(ax, curves.accuracy[saw, :, i], color=colours[name])
            if not column:
                ax.set_ylabel(f"{'Training' if split == 'train' else 'Test'} accuracy")
    labels = (f"{name[:30]} ({sizes[name]:,})" for name in shown)
    handles = [Line2D([], [], color=colour) for colour in colours.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=min(len(shown), 2 * len(ids)))
    some = f", the {len(shown)} largest of {len(sizes):,} groups" * (len(sizes) > len(shown))
    networks = least_to_most(map(len, members))
    return plots.headed(figure, f"{study.label}: mean of {networks} networks{some}")
