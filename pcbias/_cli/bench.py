"""`pcbias bench`. It prints plain text, so that it runs on a host with little but torch."""

import dataclasses
import importlib.util
import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from pcbias._base.errors import InputError
from pcbias._base.version import provenance
from pcbias._bench import scaling
from pcbias._bench.cases import CASES, Case
from pcbias._bench.compare import Comparison, compare
from pcbias._cli.export import refuse_to_overwrite
from pcbias._training.device import device_name
from pcbias._training.kernels.products import kernels_available


def command(options: Namespace) -> int:
    torch.set_num_threads(options.threads)
    cases = _chosen(options.case, options.examples)
    out = _writable(Path(options.out)) if options.out else None
    found = provenance(device_name(torch.device("cpu")))
    about: dict[str, Any] = {key: value for key, value in found.items() if key != "host"}
    about |= {"repeats": options.repeats, "kernels": kernels_available()}
    if any(case.device == "cuda" for case in cases):
        about["device"] += f" and {torch.cuda.get_device_name()}"
    print(f"Batch 100, float32, median of {options.repeats}, on {about['device']}")
    print(f"{about['versions']}; thin products by {'kernels' if about['kernels'] else 'BLAS'}")

    comparisons = _compare([c for c in cases if c.name != scaling.BASE.name], options.repeats)
    points = _scale(cases[-1], options.repeats) if cases[-1].name == scaling.BASE.name else []
    if not torch.cuda.is_available() and not options.case:
        print("\nThere is no CUDA GPU here, so the GPU cases were left out.")
    if out:
        results = {**about, "cases": comparisons, "scaling": points}
        out.write_text(json.dumps(results, indent=2, default=dataclasses.asdict) + "\n")
        print(f"\nWrote {out}")
    if out and comparisons:
        _draw(comparisons, f"On {about['device']}, median of {options.repeats}", out)
    return 0


def _chosen(texts: list[str], examples: int | None) -> list[Case]:
    here = [c for c in (*CASES, scaling.BASE) if c.device == "cpu" or torch.cuda.is_available()]
    for text in texts:
        if not any(text.lower() in case.name.lower() for case in here):
            names = "; ".join(case.name for case in here)
            raise InputError(f"No case that this host can run has {text!r} in its name: {names}.")
    cases = [c for c in here if not texts or any(t.lower() in c.name.lower() for t in texts)]
    return [dataclasses.replace(case, examples=examples or case.examples) for case in cases]


def _writable(out: Path) -> Path:
    """Check the path before the benchmark runs, so that minutes of timing aren't lost."""
    if out.is_dir() or out.suffix.lower() == ".png":
        raise InputError(f"--out takes the name of a JSON file, such as bench.json, not {out}.")
    refuse_to_overwrite(out, {"repeats", "kernels"})
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.touch()
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.") from error
    return out


def _compare(cases: list[Case], repeats: int) -> list[Comparison]:
    if not cases:
        return []
    row = f"{{:<{max(len(case.name) for case in cases)}}}" + "{:>10}" * 7 + "  {}"
    print("\nNetwork-epochs per second with recording, and the ratio to the faster peer\n")
    headings = "Examples", "pcbias", "Loop", "vmap", "Ratio", "Training", "Target"
    print(row.format("Case", *headings, "Time over the floor"), flush=True)
    comparisons = []
    for case in cases:
        comparisons.append(found := compare(case, repeats))
        speeds = found.recording
        rates = (f"{rate:.4g}" for rate in (speeds.pcbias, speeds.loop, speeds.vmap))
        ratios = f"{speeds.ratio:.1f}×", f"{found.training.ratio:.1f}×", f"{case.target:g}×"
        distance = f"{found.over_floor:.1f}× ({found.floor.bound})"
        print(row.format(case.name, f"{case.examples:,}", *rates, *ratios, distance), flush=True)
    print("\nTraining is the ratio with recording left out on every side.")
    return comparisons


def _scale(base: Case, repeats: int) -> list[scaling.Point]:
    row = "{:>8}" + "{:>10}" * 5
    print("\nScaling of linear networks with 2 layers of 128\n")
    print(row.format("Examples", "Epochs", "Members", "Seconds", "Ratio", "Peak MB"), flush=True)
    points = scaling.scaling(base, repeats)
    for p in points:
        times = f"{p.seconds:.2f}", f"{p.ratio:.1f}×"
        print(row.format(f"{p.examples:,}", p.epochs, p.members, *times, p.peak_bytes // 10**6))
    return points


def _draw(comparisons: list[Comparison], title: str, out: Path) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        print("matplotlib isn't installed, so there is no plot.")
        return
    from pcbias._bench.plot import plot

    plot(comparisons, title, out.with_suffix(".png"))
    print(f"Wrote {out.with_suffix('.png')}")
