"""Recognises the folders that hold a model."""

from uploader.authoring.draft_globs import folder_glob, grouped, shape
from uploader.manifest.globs import GlobSet
from uploader.paths import ancestors, folder_of, name_of

OPTIMIZER_STATE = (
    "**/optimizer*.{pt,bin}",
    "**/{scheduler,scaler}.{pt,bin}",
    "**/rng_state*.pth",
    "**/*optim_states.pt",
)

_FEWEST_CELLS = 3
_MARKS_A_MODEL = GlobSet(
    [
        "{adapter_config,generation_config,model_index}.json",
        "{model,adapter_model,pytorch_model,diffusion_pytorch_model}{,-*}.{safetensors,bin}",
        "*.gguf",
    ]
)
_CHECKPOINT = GlobSet(["checkpoint[-_]*"])
_TEXT_RESULTS = (".json", ".jsonl", ".csv", ".txt")


def model_groups(paths: list[str]) -> dict[str, str]:
    """For each kind of model folder, a glob for the folders and one for their files. "" is the root."""
    folders = {folder_of(path) for path in paths if _marks_a_model(path)}
    mixed = _with_other_results(paths, folders)
    outermost = sorted(
        folder for folder in folders - {""} if all(a not in folders or a in mixed for a in ancestors(folder))
    )
    groups = {"": "*"} if "" in folders else {}
    for members in _kinds(outermost, paths):
        glob = folder_glob(members)
        groups[glob] = f"{glob}/**" if mixed.isdisjoint(members) else f"{glob}/*"
    return groups


def _marks_a_model(path: str) -> bool:
    in_checkpoint = _CHECKPOINT.matches(name_of(folder_of(path)))
    return _MARKS_A_MODEL.matches(name_of(path)) or (in_checkpoint and path.endswith((".pt", ".pth", ".bin")))


def _with_other_results(paths: list[str], folders: set[str]) -> set[str]:
    """Model folders whose subfolders hold results of another kind, as a trainer's output folder may."""
    holders = {folder_of(p) for p in paths if p.endswith(_TEXT_RESULTS) and name_of(p) != "config.json"}
    return {
        nearest
        for holder in holders - folders
        if (nearest := next((above for above in ancestors(holder) if above in folders), None))
    }


def _kinds(folders: list[str], paths: list[str]) -> list[list[str]]:
    """Folders are of a kind by name or, where each is named after its cell, by their place in the tree."""
    by_name = grouped(folders, lambda folder: shape(name_of(folder)))
    kinds = [members for members in by_name.values() if len(members) > 1]
    loners = [members[0] for members in by_name.values() if len(members) == 1]
    others = {above for folder in set(map(folder_of, paths)) for above in (folder, *ancestors(folder))}
    others.difference_update(loners, [""])
    for alike in grouped(loners, lambda folder: folder.count("/")).values():
        glob = GlobSet([folder_glob(alike)])
        if len(alike) >= _FEWEST_CELLS and not any(map(glob.matches, others)):
            kinds.append(alike)
        else:
            kinds += [[folder] for folder in alike]
    return kinds
