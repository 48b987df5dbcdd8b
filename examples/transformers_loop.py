"""Record runs in Hugging Face's Trainer. Needs `pip install "transformers[torch]"`.

Run `python examples/transformers_loop.py`, and then `pcbias report`. The model is a tiny vision
transformer that is built from a config, so nothing is downloaded.
"""

import tempfile
from typing import Any

import torch
import transformers
from sklearn.datasets import load_digits

from pcbias import Recorder
from pcbias.analysis import scores


class Record(transformers.TrainerCallback):
    """Records a call of `Trainer.train` as one member, on the Trainer's own training data."""

    def __init__(self, name: str) -> None:
        self.name = name

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if state.global_step:
            raise RuntimeError("A resumed run can't be recorded, since its first epochs are gone.")
        epochs = state.num_train_epochs
        self.recorder = Recorder(
            given["model"], given["train_dataloader"], name=self.name, epochs=epochs
        )

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self.recorder.record()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.recorder.finish()


def main(members: int = 4) -> None:
    pixels, labels = load_digits(return_X_y=True)
    images = torch.tensor(pixels[:400] / 8 - 1).float().reshape(-1, 1, 8, 8)
    train = [{"pixel_values": x, "labels": int(labels[i])} for i, x in enumerate(images)]
    config = transformers.ViTConfig(
        image_size=8,
        patch_size=4,
        num_channels=1,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_labels=10,
    )

    for seed in range(members):
        transformers.set_seed(seed)  # The Trainer seeds only what comes after the model is built.
        model = transformers.ViTForImageClassification(config)
        with tempfile.TemporaryDirectory() as folder:
            arguments = transformers.TrainingArguments(
                folder,
                seed=seed,
                num_train_epochs=5,
                learning_rate=0.01,
                per_device_train_batch_size=40,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            )
            callbacks = [Record("trainer")]
            transformers.Trainer(model, arguments, train_dataset=train, callbacks=callbacks).train()

    print(scores(sweep="trainer").nsmallest(5, "aum")[["name", "label", "accessibility", "aum"]])


if __name__ == "__main__":
    main()
