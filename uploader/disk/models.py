"""Tells by their names which folders hold a model."""

import re
from collections.abc import Collection

from uploader.paths import folder_of, join, name_of

_WEIGHTS = re.compile(r".*\.(safetensors|gguf|onnx)|(pytorch|adapter|tf|flax)_model.*\.(bin|h5|msgpack)")
_MODEL_FILES = {"adapter_config.json", "model_index.json", "tokenizer_config.json", "generation_config.json"}
_ENDINGS_OF_SIGNS = (*_MODEL_FILES, ".safetensors", ".gguf", ".onnx", ".bin", ".h5", ".msgpack")


def folders_with_a_model(paths: Collection[str]) -> set[str]:
    """Weights alone make no model: a folder of results may hold a tensor."""
    signs = [path for path in paths if path.endswith(_ENDINGS_OF_SIGNS)]
    with_weights = {folder_of(path) for path in signs if _WEIGHTS.fullmatch(name_of(path))}
    marked = {folder_of(path) for path in signs if name_of(path) in _MODEL_FILES}
    return marked | {folder for folder in with_weights if join(folder, "config.json") in paths}
