"""A user's own network: its identity, its checks, and its way to a worker. And the examples."""

import pickle
import runpy
import subprocess
import sys

import pytest
import torch
from torch import nn

import pcbias
from helpers import ROOT, images, quickly, read, run, save
from pcbias import Grid, InputError, Sweep
from pcbias._cli.run import find_sweep
from pcbias._conditions.naming import varying
from pcbias._sweep.sweep import plan_of
from pcbias.analysis import scores

BLOCKS = """
from torch import nn
SLOPE = 0.1
class Block(nn.Module):
    scale = 1.0
    def forward(self, x):
        return self.scale * nn.functional.leaky_relu(x, SLOPE)
"""
SWEEP = """
import dataclasses, functools, logging, torch
from random import random
from torch import nn
from pcbias import Grid, Sweep
import blocks

@dataclasses.dataclass
class Config:
    width: int = 8

class Net(nn.Module):
    def __init__(self, classes, extra=0):
        super().__init__()
        hidden = nn.LazyLinear(Config().width + extra)
        self.body = nn.Sequential(nn.Flatten(), hidden, blocks.Block())
        self.head = nn.LazyLinear(classes)
    @torch.enable_grad()
    def forward(self, x):
        return self.head(self.body(x)) * helper() + SHIFT.sum()

sweep = Sweep("mine", quick=Grid(model=functools.partial(Net, extra=1), members=2))
SHIFT = torch.zeros(2)
LOG = logging.getLogger(__name__)
class Dots(dict):
    __getattr__ = dict.get
OPTIONS = Dots(gain=1)
@functools.lru_cache
def helper():
    LOG.debug(random())
    try:
        import an_optional_library
    except ImportError:
        pass
    return OPTIONS["gain"] * max(v for v in (1, 2) if v in {1, "a", "b"})
"""


@pytest.fixture
def condition(tmp_path, monkeypatch):
    """The condition of the sweep above, after one edit to either of its files."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(old="", new=""):
        assert old in BLOCKS + SWEEP
        (tmp_path / "blocks.py").write_text(BLOCKS.replace(old, new))
        (tmp_path / "mine.py").write_text(SWEEP.replace(old, new))
        (ensemble,) = plan_of(find_sweep(str(tmp_path / "mine.py")), "quick", {}).ensembles
        del sys.modules["blocks"]
        return ensemble

    return load


@pytest.mark.parametrize(
    "edit",
    [
        ("SLOPE = 0.1", "SLOPE = 0.2"),
        ("scale = 1.0", "scale = 2.0"),
        ("leaky_relu", "elu"),
        ("int = 8", "int = 9"),
        ("gain=1", "gain=2"),
        ("extra=1", "extra=2"),
        ("* helper()", "/ helper()"),
        ("(1, 2) if", "(1, 3) if"),
        ("torch.zeros(2)", "torch.ones(2)"),
    ],
)
def test_any_edit_to_the_network_gives_a_new_condition(condition, edit):
    assert condition(*edit).id != condition().id


@pytest.mark.parametrize("edit", [("members=2", "members=9"), ("\nclass ", "\n# Note.\n\nclass ")])
def test_other_edits_do_not(condition, edit):
    assert condition(*edit).id == condition().id


def test_it_has_one_id_however_it_is_run_and_needs_none_of_its_files(condition, tmp_path):
    ensemble = condition()
    (tmp_path / "mine.py").write_text(SWEEP + "sweep.main()")
    command = [sys.executable, "-B", "mine.py", "--dry-run"]
    assert (
        ensemble.id in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    )
    (tmp_path / "blocks.py").unlink()
    factory = pickle.loads(pickle.dumps(ensemble.condition)).model.load()
    assert factory(classes=3)(torch.ones(2, 5)).shape == (2, 3) and "blocks" not in sys.modules


def test_a_sweep_file_imports_the_neighbours_that_python_would(tmp_path, monkeypatch, capsys):
    for folder in ("installed", "project"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "lab_models.py").write_text(f"NAME = {folder!r}")
    (tmp_path / "project/json.py").touch()
    (tmp_path / "project/mine.py").write_text(
        "import lab_models, pcbias\nsweep = pcbias.Sweep(lab_models.NAME, quick=pcbias.Grid())"
    )
    (tmp_path / "link.py").symlink_to(tmp_path / "project/mine.py")
    monkeypatch.setattr(sys, "path", [str(tmp_path / "installed"), *sys.path])
    assert find_sweep(str(tmp_path / "link.py")).name == "project"
    del sys.modules["lab_models"]
    assert "`import json` gives" in capsys.readouterr().err


def test_a_sweep_file_that_exits_on_import_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text("import sys\nsys.exit()")
    with pytest.raises(InputError, match=r"mine.py, line 2: .*exits on import"):
        find_sweep(str(tmp_path / "mine.py"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Linear(64, 10), "built already"),
        (lambda: 3, "must return a torch.nn.Module"),
        (lambda width: None, "needs width"),
        (lambda: nn.Linear(5, 10), r"shape \[1, 8, 8\], the network lambda failed"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), r"logits \[2, 10\]"),
        ("torchvision:resnet81", "Did you mean 'resnet18'"),
        ("resnet18", "torchvision:NAME"),
    ],
)
def test_a_faulty_network_is_refused_by_the_plan(model, message):
    with pytest.raises(InputError, match=message):
        plan_of(Sweep("s", quick=Grid(model=model)), "quick", {})


def test_members_that_start_alike_are_pointed_out():
    def seeded():
        torch.manual_seed(0)
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))

    assert "same weights" in plan_of(Sweep("s", quick=Grid(model=seeded)), "quick", {}).warnings[0]


def test_planning_leaves_the_users_class_reading_the_users_globals():
    """As in a notebook, where a later cell changes a constant."""
    cell = """
class Net(nn.Sequential):
    built = 0
    def __init__(self):
        Net.built += 1
        super().__init__(nn.Flatten(), nn.Linear(64, WIDTH), nn.Linear(WIDTH, 10))
"""
    exec(cell, names := {"__name__": "notebook", "nn": nn})

    def id_at(width):
        names["WIDTH"] = width
        return plan_of(Sweep("s", quick=Grid(model=names["Net"])), "quick", {}).ensembles[0].id

    assert id_at(4) == id_at(4) != id_at(5)
    assert names["Net"]()[1].out_features == 5


def test_a_torchvision_network_trains_on_small_grey_images(tmp_path):
    data = save(tmp_path / "d.npz", images(12, (1, 8, 8)))
    grid = Grid(
        dataset=data, model="torchvision:shufflenet_v2_x0_5", flip=True, epochs=1, members=2
    )
    run(tmp_path / "s", Sweep("s", quick=grid, measure="penultimate"))
    assert len(read(tmp_path / "s", "penultimate")) == 6
    assert scores(tmp_path / "s").confidence_se.min() > 0


def test_the_example_of_data(tmp_path):
    run(tmp_path, find_sweep(str(ROOT / "examples/own_data.py")))
    hardest = scores(tmp_path).query("split == 'train'").nsmallest(50, "aum")
    assert (hardest.class_name != hardest.source_class).mean() > 0.9


def test_the_example_of_a_loop(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PCBIAS_STORE", str(tmp_path))
    runpy.run_path(str(ROOT / "examples/own_loop.py"), run_name="__main__")
    assert "aum" in capsys.readouterr().out and list(read(tmp_path, "members").member) == [
        0,
        1,
        2,
        3,
    ]
    assert read(tmp_path, "curves").query("epoch == 5").accuracy.min() > 0.8


def sized(shape, classes, hidden=3, *, bias=True):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(hidden, bias), nn.Linear(hidden, classes))


def test_a_networks_parameter_is_an_axis_and_part_of_the_id(tmp_path):
    part, tiny = pcbias.network(sized), {"subsample": 40, "epochs": 1, "members": 1}
    sweep = pcbias.Sweep("sized", quick=pcbias.Grid(model=part(hidden=[2, 5])), measure="weights")
    results = quickly(sweep, tmp_path, **tiny)
    rows = results.table("conditions")
    assert rows["sized.hidden"].tolist() == [2, 5] and "sized.bias" not in rows
    for id, hidden in zip(rows.condition, (2, 5), strict=True):
        assert results.network(id, 0)[1].out_features == hidden
        assert pcbias.Results(tmp_path).network(id, 0, model=sized)[1].out_features == hidden
    bare = pcbias.Sweep("bare", quick=pcbias.Grid(model=sized))
    again = quickly(bare, tmp_path, **tiny, **{"sized.hidden": "5"}).table("conditions")
    assert again.condition.tolist() == [rows.condition[1]]
    assert isinstance(part(shape=(4,), classes=2, hidden=7), nn.Module)


def test_a_call_that_could_build_a_network_builds_it():
    @pcbias.network(version=1)
    def body(hidden=(4,)):
        return nn.Linear(*hidden)

    assert isinstance(body(hidden=[4, 4]), nn.Module)
    needing = pcbias.network(lambda shape, classes, hidden: nn.Linear(hidden, classes))
    assert needing(hidden=range(2, 4)).axes == {"hidden": [2, 3]}


def test_parts_may_share_a_name_but_not_a_parameter(tmp_path):
    @pcbias.transform
    def linear(train, *, k=2.0):
        return lambda x: k * x

    grid = Grid(model="linear", transform=[None, linear], flip=[False, True], **{"linear.k": 3})
    conditions = [each.condition for each in plan_of(Sweep("s", quick=grid), "quick", {}).ensembles]
    assert [c.settings().get("linear.k") for c in conditions] == [None, None, 3, 3]
    assert varying(conditions) == ["transform", "flip"]

    scaled = pcbias.transform(lambda train, k=2: lambda x: k * x)
    grid = Grid(model=lambda shape, classes: sized(shape, classes), transform=scaled)
    results = quickly(Sweep("s", quick=grid), tmp_path, subsample=40, epochs=1, members=1)
    assert results.table("members").state.tolist() == ["done"]

    grid = Grid(model=lambda shape, classes, k=1: sized(shape, classes), transform=scaled)
    with pytest.raises(InputError, match=r"lambda\.k is a parameter of both a model and a transf"):
        plan_of(Sweep("s", quick=grid), "quick", {})


def test_a_parameter_that_no_condition_has_is_no_axis():
    sweep = Sweep("s", quick=Grid(model=sized))
    with pytest.raises(InputError, match=r"sized\.hidden has several values, and no effect"):
        plan_of(sweep, "quick", {"model": "mlp", "sized.hidden": [1, 2]})
