"""Ends real trainers at random moments under `uploader run`, and resumes each on an empty root.

    pip install torch transformers accelerate lightning     # in any environment
    python benchmarks/trainers.py --python THAT/bin/python

A trainer passes if it ends with the weights of an undisturbed run. No manifest here has an `each`, and no job
checks the checkpoint that it is given. This file is the job too, so its imports wait for their functions.
"""

import argparse
import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

OUT, PROGRESS = Path("out"), Path("progress")
STEPS, SAVE_EVERY, STEP_SECONDS = 600, 20, 0.06
WIDTH = 512
ENDINGS = ("pod dies", "pod dies in a save", "job is killed in a save", "SIGTERM", "SIGTERM in a save")
KEPT = {"transformers": "checkpoint-*", "lightning": None, "torchrun": "step-*"}


def note(word: str, step: int) -> None:
    with PROGRESS.open("a") as file:
        print(word, step, file=file)


def digest(weights: dict) -> str:
    return hashlib.sha256(b"".join(weights[name].numpy().tobytes() for name in sorted(weights))).hexdigest()


def finish(**weights: str) -> None:
    (OUT / "weights.json").write_text(json.dumps(weights))


def network():
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, WIDTH))


def samples(count: int, seed: int):
    import torch

    return torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(seed))


def train_with_transformers() -> None:
    import torch
    from transformers import Trainer, TrainerCallback, TrainingArguments
    from transformers.trainer_utils import get_last_checkpoint

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network()

        def forward(self, x, labels):
            return {"loss": (self.network(x) - labels).square().mean()}

    class Watch(TrainerCallback):
        has_notice, last = False, ""

        def on_train_begin(self, args, state, control, **keywords):
            note("from", state.global_step)

        def on_step_end(self, args, state, control, model, **keywords):
            note("step", state.global_step)
            time.sleep(STEP_SECONDS)
            if state.global_step == STEPS:
                self.last = digest(model.state_dict())
            elif self.has_notice:
                control.should_save = control.should_training_stop = True

    watch = Watch()
    signal.signal(signal.SIGTERM, lambda number, frame: setattr(watch, "has_notice", True))
    arguments = TrainingArguments(
        OUT,
        max_steps=STEPS,
        save_steps=SAVE_EVERY,
        eval_steps=SAVE_EVERY,
        eval_strategy="steps",
        load_best_model_at_end=True,
        save_total_limit=2,
        dataloader_num_workers=2,
        learning_rate=1e-3,
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = Trainer(
        Model(),
        arguments,
        train_dataset=[{"x": x, "labels": x} for x in samples(8 * STEPS, 1)],
        # It gets worse with training, so the best checkpoint is an early one.
        eval_dataset=[{"x": x, "labels": -x} for x in samples(8, 2)],
        callbacks=[watch],
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(OUT))
    if watch.has_notice:
        sys.exit(143)
    finish(last=watch.last or digest(trainer.model.state_dict()), best=digest(trainer.model.state_dict()))


def train_with_lightning() -> None:
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network()

        def on_train_start(self):
            note("from", self.global_step)

        def training_step(self, x):
            note("step", self.global_step + 1)
            time.sleep(STEP_SECONDS)
            return (self.network(x) - x).square().mean()

        def validation_step(self, x):
            self.log("distance", abs(self.global_step - STEPS / 4))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    checkpoints = lightning.pytorch.callbacks.ModelCheckpoint
    best = checkpoints(OUT, monitor="distance", filename="best-{step}")
    last = checkpoints(OUT, save_last=True)
    trainer = lightning.Trainer(
        max_epochs=STEPS // SAVE_EVERY, callbacks=[best, last], logger=False, enable_progress_bar=False
    )
    data = torch.utils.data.DataLoader(samples(8 * SAVE_EVERY, 1), batch_size=8)
    model, resumed = Model(), OUT / "last.ckpt"
    trainer.fit(model, data, [samples(8, 2)], ckpt_path=resumed if resumed.exists() else None)
    finish(last=digest(model.state_dict()), best=digest(torch.load(best.best_model_path)["state_dict"]))


def train_with_torchrun() -> None:
    import torch
    import torch.distributed.checkpoint as dcp
    from torch import distributed
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    signals = []
    signal.signal(signal.SIGTERM, lambda number, frame: signals.append(number))
    distributed.init_process_group("gloo")
    rank, model = distributed.get_rank(), torch.nn.parallel.DistributedDataParallel(network())
    optimizer, pointer, step = torch.optim.Adam(model.parameters()), OUT / "latest.txt", 0

    def state() -> dict:
        return dict(
            zip(("model_state_dict", "optim_state_dict"), get_state_dict(model, optimizer), strict=True)
        )

    if pointer.exists():
        dcp.load(loaded := state(), checkpoint_id=OUT / pointer.read_text())
        set_state_dict(model, optimizer, **loaded)
        step = int(pointer.read_text().removeprefix("step-"))
    if rank == 0:
        note("from", step)
    while (step := step + 1) <= STEPS:
        x = samples(8, 2 * step + rank)
        optimizer.zero_grad()
        (model(x) - x).square().mean().backward()
        optimizer.step()
        time.sleep(STEP_SECONDS)
        if rank == 0:
            note("step", step)
        distributed.all_reduce(has_notice := torch.tensor(len(signals)))
        if has_notice or step % SAVE_EVERY == 0:
            dcp.save(state(), checkpoint_id=OUT / f"step-{step}")
            if rank == 0:
                pointer.write_text(f"step-{step}")
                for older in sorted(OUT.glob("step-*"), key=lambda path: int(path.name[5:]))[:-2]:
                    shutil.rmtree(older)
        if has_notice:
            note("signals", len(signals))
            sys.exit(143)
    if rank == 0:
        finish(last=digest(model.state_dict()))


def command_of(library: str, python: str) -> list[str]:
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    return [python, *(launcher if library == "torchrun" else []), __file__, "--as-job", library]


def noted(pod: Path, word: str) -> list[int]:
    lines = (pod / PROGRESS).read_text().splitlines() if (pod / PROGRESS).exists() else []
    return [int(line.split()[1]) for line in lines if line.startswith(f"{word} ")]


def new_pod(pod: Path, library: str) -> None:
    """Each has the same path, which trainers write into their state."""
    shutil.rmtree(pod, ignore_errors=True)
    (pod / OUT).mkdir(parents=True)
    artifact: dict[str, object] = {"name": "all", "files": "**"}
    if KEPT[library]:
        artifact["keep_last"] = {"dir": KEPT[library], "count": 1}
    keys = {"version": 1, "round": library, "root": str(OUT), "repos": {"data": {"id": "bench/data"}}}
    (pod / "artifacts.yaml").write_text(json.dumps(keys | {"artifacts": [artifact]}))


def wait_for_a_save(pod: Path, run: subprocess.Popen) -> None:
    def look() -> set:
        with suppress(FileNotFoundError):
            paths = (path for path in (pod / OUT).rglob("*") if ".uploader" not in path.parts)
            return {(path, path.stat().st_mtime_ns) for path in paths if path.is_file()}
        return set()

    before = look()
    while look() <= before and run.poll() is None:
        time.sleep(0.001)


def end(ending: str, pod: Path, run: subprocess.Popen, chance: random.Random) -> None:
    import psutil

    while not noted(pod, "step") and run.poll() is None:
        time.sleep(0.05)
    time.sleep(chance.uniform(1, 5))
    everything = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
    if ending.endswith("in a save"):
        wait_for_a_save(pod, run)
        time.sleep(chance.uniform(0, 0.01))
    if ending.startswith("SIGTERM"):
        run.terminate()
        return
    for process in everything:
        with suppress(psutil.NoSuchProcess):
            if ending.startswith("pod dies") or "UPLOADER_JOB" in process.environ():
                process.kill()


def disturb(library: str, python: str, folder: Path, endings: list[str], chance: random.Random) -> bool:
    pod, command = folder / "pod", command_of(library, python)
    new_pod(pod, library)
    with open(folder / "log", "w") as log:
        subprocess.run(command, cwd=pod, stdout=log, stderr=log, check=True)
    expected = (pod / OUT / "weights.json").read_text()
    line = [
        sys.executable,
        "-m",
        "uploader",
        "run",
        "artifacts.yaml",
        "--resume",
        "--every",
        "1",
        "--settle",
        "0",
    ]
    environment, counts, last = os.environ | {"XDG_CACHE_HOME": str(pod / "cache")}, Counter[str](), None
    for ending in (*endings, None):
        new_pod(pod, library)
        with open(folder / "log", "w") as log:
            run = subprocess.Popen([*line, "--", *command], cwd=pod, env=environment, stdout=log, stderr=log)
            if ending:
                end(ending, pod, run, chance)
            status = run.wait()
        if not noted(pod, "from"):
            print((folder / "log").read_text()[-3000:], f"{library} could not resume", sep="\n")
            return False
        if last:
            print(
                f"  {last[0]} at step {last[1]}: exit {last[2]}; {last[1] - noted(pod, 'from')[0]} steps lost"
            )
        if status == 0:
            break
        counts[ending or "no cause"] += 1
        counts["ranks signalled twice"] += sum(number > 1 for number in noted(pod, "signals"))
        last = ending, max(noted(pod, "step")), status
    if endings and not noted(pod, "from")[0]:
        print(f"{library} began from nothing on its last pod")
        return False
    is_same = status == 0 and (pod / OUT / "weights.json").read_text() == expected
    print(f"{library}: {dict(+counts)}; {'the same' if is_same else 'OTHER'} weights", flush=True)
    return is_same


def main() -> None:
    from uploader.sandbox import Sandbox

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("libraries", nargs="*", default=list(KEPT), help=f"any of: {', '.join(KEPT)}")
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has the libraries")
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, outcomes = random.Random(arguments.seed), []
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder, "hub")) as hub:
        hub.create_repo("bench/data", private=True)
        os.environ.update(HF_ENDPOINT=hub.endpoint, HF_TOKEN="a-test-token", HF_HOME=f"{folder}/hf")
        os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_XET="1")
        for library in arguments.libraries:
            endings = [ENDINGS[number % len(ENDINGS)] for number in range(arguments.kills)]
            chance.shuffle(endings)
            outcomes.append(disturb(library, arguments.python, Path(folder), endings, chance))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as-job"]:
        globals()[f"train_with_{sys.argv[2]}"]()
    else:
        main()
