"""What the usual trainers and loggers call their files, for drafts and suggested rules."""

import re

from uploader.manifest.globs import GlobSet
from uploader.paths import folder_of, name_of

# They are open, and grow, for as long as the job runs.
LOGS = (
    "**/*.{log,out,err,wandb}",
    "**/*.log.[0-9]",
    "**/*.tfevents.*",
    "**/{metrics,log,trainer_log}.{csv,jsonl}",
    "**/mlruns/**/metrics/**",
)
# Links that lead twice to one run or out of the root, and the file with the user's email address.
OF_WANDB_ITSELF = (
    "**/wandb/{latest-run,debug.log,debug-internal.log}",
    "**/wandb/*/{logs/debug-core.log,files/wandb-metadata.json}",
)

_MARKS_A_MODEL = GlobSet(
    [
        "{adapter_config,generation_config,model_index}.json",
        "{model,adapter_model,pytorch_model,diffusion_pytorch_model}{,-*}.{safetensors,bin}",
        "*.{gguf,ckpt}",
        "*_model_states.pt",
        "_CHECKPOINT_METADATA",
    ]
)
_CHECKPOINT = GlobSet(["checkpoint[-_]*"])
_DATE_TIME_OR_ID = re.compile(r"[0-9]{2}([-_:])[0-9]{2}\1[0-9]{2}|[0-9]{8}|(?=[a-f]*[0-9])[0-9a-f]{12}")


def marks_a_model(path: str) -> bool:
    in_checkpoint = _CHECKPOINT.matches(name_of(folder_of(path)))
    return _MARKS_A_MODEL.matches(name_of(path)) or (in_checkpoint and path.endswith((".pt", ".pth", ".bin")))


def is_of_one_run(name: str) -> bool:
    """Beside a date, a time or an id, a name may have a host or a random word."""
    return _DATE_TIME_OR_ID.search(name) is not None
