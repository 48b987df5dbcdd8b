"""The examples for Lightning and for Hugging Face's Trainer, against the real libraries."""

import runpy

import numpy as np
import pytest

from helpers import ROOT, read


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def run(name):
        runpy.run_path(str(ROOT / f"examples/{name}.py"))["main"](members=2)
        return read("results", "members"), read("results", "curves")

    return run


def test_lightning_with_early_stopping(example, monkeypatch):
    lightning = pytest.importorskip(
        "lightning", reason="The example needs `pip install lightning`."
    )
    fits, fit = [], lightning.Trainer.fit

    def watched(trainer, *arguments):
        fit(trainer, *arguments)
        fits.append((trainer.current_epoch, trainer.callback_metrics["validation_loss"].item()))

    monkeypatch.setattr(lightning.Trainer, "fit", watched)
    members, curves = example("lightning_loop")
    assert list(members.reason) == [f"stopped after epoch {epoch} of 12" for epoch, _ in fits]
    last = curves.query("split == 'test' and epoch == 12")
    np.testing.assert_allclose(last.loss, [loss for _, loss in fits], rtol=1e-4)


def test_hugging_faces_trainer(example, monkeypatch):
    reason = 'The example needs `pip install "transformers[torch]"`.'
    pytest.importorskip("accelerate", reason=reason)
    trainer_class = pytest.importorskip("transformers", reason=reason).Trainer
    correct, train = [], trainer_class.train

    def watched(trainer):
        train(trainer)
        found = trainer.predict(trainer.train_dataset)
        correct.append(found.predictions.argmax(1) == found.label_ids)

    monkeypatch.setattr(trainer_class, "train", watched)
    members, curves = example("transformers_loop")
    assert list(members.state) == ["done"] * 2 and (curves.query("epoch == 5").accuracy > 0.5).all()
    last = read("results", "predictions").query("epoch == 5")
    np.testing.assert_array_equal(np.stack(last.correct), correct)
