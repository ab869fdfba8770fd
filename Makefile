PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := .venv-lowest
CLIENT_1_VERSION := 1.33.0
CLIENT_1 := .venv-hub-$(CLIENT_1_VERSION)
# One more than there are cores, since many tests wait on a deadline.
PYTEST := -m pytest -q --dist worksteal -n $(shell expr $$(nproc || echo 2) + 1)

# Tests and benchmarks start hundreds of interpreters, which should not each compile the package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: environments demo test test-sweeps test-lowest test-client-1 lint bench bench-no-sha bench-scale bench-job

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --upgrade huggingface_hub --editable ".[dev]"
	touch $@

# The oldest Python, with the lowest version of each dependency that pyproject.toml allows.
$(LOWEST)/.installed: $(VENV)/.installed .ci/lowest_versions.py .ci/oldest-python
	"$$(.ci/oldest-python $(PYTHON))" -m venv --clear $(@D)
	$(BIN)/python .ci/lowest_versions.py > $(@D)/constraints.txt
	$(@D)/bin/python -m pip install --quiet --no-compile --constraint $(@D)/constraints.txt --editable ".[test]"
	touch $@

$(CLIENT_1)/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile "huggingface_hub==$(CLIENT_1_VERSION)" --editable ".[test]"
	touch $@

environments: $(VENV)/.installed $(LOWEST)/.installed $(CLIENT_1)/.installed

demo: $(VENV)/.installed
	rm -rf build/demo
	$(BIN)/python examples/make_outputs.py full_repo
	$(BIN)/uploader apply examples/full_repo/artifacts.yaml --sandbox build/demo
	$(BIN)/uploader verify examples/full_repo/artifacts.yaml --sandbox build/demo --deep

test: $(VENV)/.installed
	$(BIN)/python $(PYTEST) -m "not sweep"

test-sweeps: $(VENV)/.installed
	$(BIN)/python $(PYTEST) -m sweep

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/python --version
	$(LOWEST)/bin/python $(PYTEST) -m "not sweep and not rules"

# The newest client is under `test`, and the oldest under `test-lowest`.
test-client-1: $(CLIENT_1)/.installed
	$(CLIENT_1)/bin/python $(PYTEST) -m client

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict uploader
	$(BIN)/lint-imports
	$(BIN)/uploader check --strict --require-manifest manifests examples

bench: $(VENV)/.installed
	$(BIN)/python benchmarks/against_upload_folder.py
	$(BIN)/python benchmarks/downloads.py
	$(BIN)/python benchmarks/buckets.py

bench-no-sha: $(VENV)/.installed
	$(BIN)/python benchmarks/against_upload_folder.py --no-sha
	$(BIN)/python benchmarks/downloads.py --no-sha

bench-scale: $(VENV)/.installed
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/status.py
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/inputs.py
	$(BIN)/python benchmarks/collecting.py

bench-job: $(VENV)/.installed
	$(BIN)/python benchmarks/job.py
	$(BIN)/python benchmarks/scratch.py
