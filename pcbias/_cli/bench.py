"""`pcbias bench`. It prints plain text, so that it runs on a host with little but torch."""

from argparse import Namespace

import torch

from pcbias._bench import CASES, measure
from pcbias._training.ensemble import provenance


def command(options: Namespace) -> int:
    torch.set_num_threads(options.threads)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    about = provenance(torch.device(device))
    print(f"Network-epochs per second, recording included, on {about['device']}")
    print(f"Batch 100, float32, median of {options.repeats}; {about['versions']}\n")
    width = max(len(case.name) for case in CASES)
    print(f"{'Case':<{width}}  {'Examples':>8}  {'pcbias':>8}  {'Plain loop':>10}  {'Ratio':>6}")
    for case in CASES:
        examples = options.examples or case.examples
        timing = measure(case, examples, options.repeats, device)
        rates = f"{timing.pcbias:>8.3g}  {timing.loop:>10.3g}"
        print(f"{case.name:<{width}}  {examples:>8,}  {rates}  {timing.ratio:>5.1f}×", flush=True)
    return 0
