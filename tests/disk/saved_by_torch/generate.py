"""Writes the files beside it. Needs torch and safetensors; these were made with 2.13.0 and 0.8.0."""

import os
from contextlib import suppress

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.package import PackageExporter

os.chdir(os.path.dirname(os.path.abspath(__file__)))
shared = torch.ones(5)
# Keys that equal a storage's, and a storage that is named twice, come out of the pickle's memo.
state = {"0": 1, "1": "cpu", "a": shared, "b": shared[1:], "c": torch.zeros(2), "empty": torch.empty(0)}
for protocol in (2, 4):
    torch.save(state, f"whole_protocol_{protocol}.pt", pickle_protocol=protocol)
torch.save({"storage": 1}, "whole_without_tensors.pt")
torch.save(state, "whole_legacy.pt", _use_new_zipfile_serialization=False)
save_file({"a": shared}, "whole.safetensors")
with PackageExporter("whole_package.pt") as package:
    package.extern("**")
    package.save_pickle("state", "data.pkl", state)
for name, is_zip in (("raised.pt", True), ("raised_legacy.pt", False)):
    with suppress(Exception):
        torch.save({"a": shared, "f": lambda: 1}, name, _use_new_zipfile_serialization=is_zip)
dcp.save({"a": shared, "step": 3}, checkpoint_id="dcp", no_dist=True)
