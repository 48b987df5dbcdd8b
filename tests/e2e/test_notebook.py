"""The Python interface in a real Jupyter kernel, on Ray."""

import nbformat
from nbclient import NotebookClient

from helpers import BLANK_FIGURES, read

DECLARE = """
import os, signal, time, pcbias

@pcbias.transform
def halved(train):
    return lambda x: x / 2

@pcbias.measurement(every="last")
def interrupt(snapshot, *, kernel):
    if os.getpid() != kernel and snapshot.condition.seed == 1:  # As the stop button does.
        os.kill(kernel, signal.SIGINT)
        time.sleep(60)
    return 0

data = pcbias.Data("digits", subsample=100)
grid = pcbias.Grid(dataset=data, transform=halved, width=8, epochs=3, members=4)
sweep = pcbias.Sweep("cells", quick=grid, measure=["weights"])
stopped = pcbias.Sweep("cells", quick=grid, measure=[interrupt(kernel=os.getpid())])
"""
CELLS = {
    "declare": BLANK_FIGURES + DECLARE,
    "stop": 'stopped.run(store="results", seed=[0, 1])',
    "mistake": 'sweep.run(store="results", dept=2)',
    "run": 'results = sweep.run("quick", store="results", inline=False, depth=[2, 5])\nresults',
    "table": 'results = pcbias.Results("results")\nresults.table("loc")',
    "figure": 'results.figure("loc")',
    "scores": "len(results.scores())",
    "network": 'results.network(results.table("loc", depth=5).condition[0], 0)',
}


def test_a_run_is_stopped_and_then_read_in_a_notebook(tmp_path, warm_children):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    client = NotebookClient(notebook, timeout=300, allow_errors=True)
    client.execute(cwd=tmp_path)
    outputs = {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}
    errors = {
        name: o.ename for name, own in outputs.items() for o in own if o.output_type == "error"
    }
    assert errors == {"stop": "KeyboardInterrupt", "mistake": "InputError"}, outputs

    bar, summary = (output.data["text/html"] for output in outputs["run"] if "data" in output)
    assert '<progress value="1.000"' in bar and "8 of 8 members" in bar
    assert "<th>LOC</th>" in summary and "2 conditions, 8 members" in summary
    shown = {name: own[-1].data for name, own in outputs.items() if own and "data" in own[-1]}
    assert "<table" in shown["table"]["text/html"] and shown["figure"]["image/png"]
    assert (
        shown["scores"]["text/plain"] == "400"
        and shown["network"]["text/plain"].count("Linear(") == 5
    )
    assert set(read(tmp_path / "results", "members").state) == {"done"}
