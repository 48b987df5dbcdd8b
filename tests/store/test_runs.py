"""The table `runs`: what it says of each run, and what it must never say."""

import json
import os
import sys
from types import ModuleType
from unittest import mock

import pytest
import torch

import damage
import pcbias
from helpers import call, quickly, read, sets
from pcbias import Data, Grid, Results, Sweep
from pcbias._base.credentials import scrubbed_code, scrubbed_command, scrubbed_setting
from pcbias._conditions.user_code.excerpt import source_text
from pcbias._run.head import Head
from pcbias._store.collect import collect
from pcbias._store.store import Store
from pcbias.analysis import Table

DATA = Data((damage.X, damage.Y), name="points")
TINY = {"dataset": DATA, "epochs": 1, "members": 2}
MIRROR = "https://ada:in-the-url@example.org/w.npy?sig=in-the-query"
PASSWORD = "in-a-constant"
ELSEWHERE = "in-the-rest-of-the-file"
pytestmark = pytest.mark.filterwarnings("ignore:.*(test split|members|networks)")


def train(store, **settings):
    return quickly(Sweep("s", quick=Grid(**TINY | settings)), store, neighbours=False)


def test_each_run_names_what_it_stored_in_any_order_of_collecting(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    train(a, width=[2, 3])
    train(a, width=[2, 3])  # It stores nothing.
    train(a, width=[3, 4])
    train(b, width=4, members=3)
    damage.record(b, 0)
    with pytest.warns(UserWarning, match="identical"):
        damage.record(b, 0, member=None)
    for target, sources in {"ab": (a, b, a), "ba": (b, a)}.items():
        for source in sources:
            collect(Store(str(source)), Store(str(tmp_path / target), create=True))
        runs = Results(tmp_path / target).table("runs")
        width = read(tmp_path / target, "conditions").set_index("condition").width.fillna(0)
        assert [sorted(width[ids]) for ids in runs.conditions] == [[2, 3], [4], [4], [0]]
        assert list(runs.members) == [4, 2, 3, 1] and list(runs.sweep) == [*"sss", "mine"]
    assert list(Results(tmp_path / "ab").table("runs", width=4).members) == [2, 3]
    assert list(json.loads(runs.data[0]).values()) == [{"source": "<arrays>", "name": "points"}]
    assert "Linear(in_features=3" in runs.source[3]
    assert f"torch {torch.__version__.partition('+')[0]}" in runs.versions[0]


def test_the_command_line_is_kept_on_s3(aws, capsys, monkeypatch):
    monkeypatch.setattr("pcbias._sweep.stages._update_views", lambda *_: None)
    one = sets(depth=1, whiten="none", labels="real", amplify="none", lr=0.1, epochs=1, members=2)
    given = ["run", "loc", "--inline", "--store", "s3://lab/runs", "--subsample", "40", *one]
    assert call(capsys, *given)[0] == 0
    (run,) = Results("s3://lab/runs").table("runs").itertuples()
    assert run.command == " ".join(["pcbias", *given])
    assert list(json.loads(run.data).values()) == [{"source": "digits", "subsample": 40}]
    assert not Store("s3://lab/runs").inventory(thorough=True).faults


def test_a_run_that_is_cut_short_says_so(tmp_path):
    receive, seen = Head.receive, []

    def interrupted(head, block, message):
        receive(head, block, message)
        if message.results:
            seen.append(read(tmp_path, "runs"))  # As a kill would leave it.
            raise KeyboardInterrupt

    with mock.patch.object(Head, "receive", interrupted), pytest.raises(KeyboardInterrupt):
        train(tmp_path, width=[2, 3])
    assert len(seen[0].conditions[0]) == 2 and seen[0].members.isna().all()
    (run,) = read(tmp_path, "runs").itertuples()
    assert {*run.conditions} == {*read(tmp_path, "members").condition} and run.members == 2


def test_no_credential_reaches_any_table(tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_LICENCE", "in-the-environment")
    monkeypatch.setattr(sys, "argv", ["train.py", "--wandb-key", "in-a-flag", "--arch", "tiny"])
    captured = os.environ["LAB_LICENCE"]

    @pcbias.transform
    def fetched(train, *, api_key="in-a-default"):
        login = MIRROR, PASSWORD, captured, os.environ["LAB_LICENCE"]  # token: in-a-comment
        return lambda x: x + len(login)

    train(tmp_path, width=2, transform=fetched(api_key=["in-a-grid", "in-a-grid-too"]))
    damage.record(tmp_path, 0, config={"hf_token": "in-a-config", "lr": 0.1})
    for folder in {path.parent for path in tmp_path.glob("*/*.parquet")}:
        assert "in-a-" not in (text := read(folder, "").to_csv()) and "in-the-" not in text
    runs = Results(tmp_path).table("runs")
    assert runs.command[0].endswith("--arch tiny") and "@example.org/w.npy" in runs.source[0]
    assert "x + len(login)" in runs.source[0]
    assert read(tmp_path, "conditions")["fetched.api_key"].nunique() == 2


@pytest.mark.parametrize(
    "arguments",
    [
        "--token S3CR3T",
        "--hf_token=S3CR3T",
        "--apiKey S3CR3T",
        "-p S3CR3T",
        "-pS3CR3T",
        "S3CR3T",
        "--user ada:S3CR3T",
        "--proxy ada:S3CR3T@host:3128",
        "db.password=S3CR3T",
        "--set fetch.secret=S3CR3T",
        '--options {"token":"S3CR3T"}',
        "--db postgres://ada:S3CR3T@host/db",
        "--db postgres://ada:p@S3CR3T@host/db",
        "--from https://host/a.csv?X-Amz-Signature=S3CR3T",
        "--note hf_S3CR3Taaaaaaaaaaaaaaaaaa",
        "--note 0123456789abcdef0123456789S3CR3T",
        "--note from-a-variable-S3CR3T",
    ],
)
def test_a_command_loses_its_credentials(arguments, monkeypatch):
    monkeypatch.setenv("MY_SERVICE_TOKEN", "from-a-variable-S3CR3T")
    found = scrubbed_command([*arguments.split(), "--lr", "1e-3", "--max-tokens=5", "opt=muon"])
    assert "S3CR3T" not in found and found.endswith("--lr 1e-3 --max-tokens=5 opt=muon")


@pytest.mark.parametrize(
    "code",
    [
        "KEY = 'S3CR3T'",
        "user, password = 'ada', 'S3CR3T'",
        "load(name, token='S3CR3T')",
        "hub.login('S3CR3T')",
        "get(url, auth=('ada', 'S3CR3T'))",
        "get(url, headers={'X-Api-Key': 'S3CR3T'})",
        "os.environ['HF_TOKEN'] = 'S3CR3T'",
        "os.environ.get('HF_TOKEN', 'S3CR3T')",
        "self.secret: bytes = b'S3CR3T'",
        "get(f'https://host/{name}', 'Bearer S3CR3T')",
        "get(f'https://ada:S3CR3T@{host}/a')",
        "get(f'{host}/a?sig=S3CR3T')",
        "connect('host=db password=S3CR3T')",
        "x = 1  # The password is S3CR3T",
    ],
)
def test_code_loses_its_credentials(code):
    assert "S3CR3T" not in (found := scrubbed_code(code)) and compile(found, "", "exec")


def test_a_setting_loses_a_key_and_keeps_a_word():
    for name in ("config.comet_key", "config.key", "net.pool_token"):
        assert "S3CR3T" not in scrubbed_setting(name, "0123456789abcdefghiS3CR3T")
        assert [scrubbed_setting(name, word) for word in ("cls", "[CLS]")] == ["cls", "[CLS]"]
    assert "hunter" not in scrubbed_setting("config.password", "hunter")


def test_a_module_whose_name_is_no_identifier_is_still_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "01-helpers", helpers := ModuleType("01-helpers"))

    def part():
        return helpers

    exec(source_text([part]), names := {})
    assert names["part"]() is helpers


def test_innocent_code_is_kept_as_it_was_written():
    code = """token = os.environ["HF_TOKEN"]  # From the shell.
low_pass(x, mode="reflect", pad_token="<pad>", sort_key="name")"""
    assert scrubbed_code(code) == code


@pytest.mark.parametrize("name", ["runs", "contrasts"])
def test_a_users_table_with_a_name_that_is_now_ours_still_opens(name, tmp_path, monkeypatch):
    @pcbias.experiment
    def judge(evidence):
        yield Table(name, "Mine.", [{"value": 8}])

    with monkeypatch.context() as earlier:  # As a release that had no such table stored it.
        earlier.setattr(
            "pcbias.analysis._report.assessment.refuse_our_table_names", lambda *_: None
        )
        quickly(Sweep("b", quick=Grid(**TINY, width=3), analysis=judge), tmp_path)
    assert list(Results(tmp_path).table(f"{name}_own").value) == [8]
    assert "value" not in Results(tmp_path).table(name)
