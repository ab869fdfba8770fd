PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDER_CLIENTS := 0.36.2 1.33.0
# One more than there are cores, since many tests wait on a deadline.
PYTEST := -m pytest -q --dist worksteal -n $(shell expr $$(nproc || echo 2) + 1)

# Tests and benchmarks start hundreds of interpreters, which should not each compile the package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: environments demo test test-older-clients lint bench bench-scale

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --upgrade huggingface_hub --editable ".[dev]"
	touch $@

.venv-hub-%/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile "huggingface_hub==$*" --editable ".[test]"
	touch $@

environments: $(VENV)/.installed $(OLDER_CLIENTS:%=.venv-hub-%/.installed)

demo: $(VENV)/.installed
	rm -rf build/demo
	$(BIN)/python examples/make_outputs.py full_repo
	$(BIN)/uploader apply examples/full_repo/artifacts.yaml --sandbox build/demo
	$(BIN)/uploader verify examples/full_repo/artifacts.yaml --sandbox build/demo --deep

test: $(VENV)/.installed
	$(BIN)/python $(PYTEST)

test-older-clients: $(OLDER_CLIENTS:%=.venv-hub-%/.installed)
	for client in $(OLDER_CLIENTS); do \
		.venv-hub-$$client/bin/python $(PYTEST) -m hub || exit 1; \
	done

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict uploader
	$(BIN)/lint-imports
	$(BIN)/uploader check --strict --require-manifest manifests examples

bench: $(VENV)/.installed
	$(BIN)/python benchmarks/against_upload_folder.py

bench-scale: $(VENV)/.installed
	$(BIN)/python benchmarks/scale.py
