#!/usr/bin/env bash
# A round on a pod, from preflight to release: ./run.sh "runpodctl pod delete $RUNPOD_POD_ID"
# After a preemption, the same line on a new pod trains only the cells that are not on the Hub.
set -eu
cd "$(dirname "$0")"
export OUT_ROOT="${OUT_ROOT:-$PWD/out}"

exec uploader run artifacts.yaml --resume --release "$1" -- python3 train.py
