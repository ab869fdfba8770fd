"""Trains a tiny GPT-2 to count, on the CPU, and goes on from the last whole checkpoint if there is one.

    pip install torch transformers accelerate tensorboard
    uploader run artifacts.yaml --sandbox /tmp/rehearsal --resume --every 5 --settle 1 -- python train.py

Kill it, delete out/, and run the same line again. The arguments are the number of steps and the learning
rate. With another rate the line is refused, until `--fresh` in place of `--resume` replaces the first try.
"""

import json
import os
import signal
import sys
from pathlib import Path

from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed

OUT = Path(os.environ.get("OUT_ROOT") or Path(__file__).parent / "out")
STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
LEARNING_RATE = float(sys.argv[2]) if len(sys.argv) > 2 else 5e-5
TOKENS, LENGTH = 256, 32


class LogToJsonl(TrainerCallback):
    def on_log(self, args, state, control, logs=None, **kwargs):
        with open(OUT / "metrics.jsonl", "a") as file:
            print(json.dumps({"step": state.global_step, **logs}), file=file)


class SaveOnNotice(TrainerCallback):
    """A signal can come in the middle of a step or of a save, so the handler only asks for one."""

    def __init__(self):
        self.has_notice = False
        signal.signal(signal.SIGTERM, self.take_notice)

    def take_notice(self, number, frame):
        self.has_notice = True

    def on_step_end(self, args, state, control, **kwargs):
        if self.has_notice:
            control.should_save = control.should_training_stop = True


def last_whole_checkpoint():
    """On a disk that outlives its pod, the newest folder may be one that a kill has cut short."""
    folders = (state.parent for state in OUT.glob("checkpoint-*/trainer_state.json"))
    last = max(folders, key=lambda folder: int(folder.name.removeprefix("checkpoint-")), default=None)
    return last and str(last)


def main():
    set_seed(0)
    sizes = {"n_positions": LENGTH, "n_embd": 64, "n_layer": 2, "n_head": 2}
    config = GPT2Config(vocab_size=TOKENS, bos_token_id=0, eos_token_id=0, **sizes)
    rows = [[(start + n) % TOKENS for n in range(LENGTH)] for start in range(TOKENS)]
    arguments = TrainingArguments(
        OUT,
        max_steps=STEPS,
        learning_rate=LEARNING_RATE,
        save_steps=100,
        save_total_limit=2,
        logging_steps=10,
        report_to="tensorboard",
        use_cpu=True,
        disable_tqdm=True,
    )
    notice = SaveOnNotice()
    trainer = Trainer(
        GPT2LMHeadModel(config),
        arguments,
        train_dataset=[{"input_ids": row, "labels": row} for row in rows],
        callbacks=[LogToJsonl(), notice],
    )
    checkpoint = last_whole_checkpoint()
    print(f"starting from {checkpoint or 'scratch'}", flush=True)
    trainer.train(resume_from_checkpoint=checkpoint)
    print(f"stopped at step {trainer.state.global_step}", flush=True)
    if trainer.state.global_step >= STEPS:
        trainer.save_model(OUT / "final")


if __name__ == "__main__":
    main()
