PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: demo test lint gpu shapes shapes-flux

demo: .venv/bin/reground
	$(BIN)/reground generate "a red circle and a blue square on snow" \
		--box "red circle" .05 .1 .45 .5 --box "blue square" .55 .5 .95 .9 \
		--model shapes --seed 0 --attempts 4 --overlay --force -o demo.png

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu: .venv/installed
	HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 4 tests/test_cuda.py
	HF_HUB_OFFLINE=1 $(BIN)/python benchmarks/gpu.py

shapes: .venv/installed
	$(BIN)/python recipes/shapes/build.py

shapes-flux: .venv/installed
	PYTHONPATH=recipes/shapes $(BIN)/python recipes/shapes_flux/build.py

# The picture needs none of the development tools.
.venv/bin/reground: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
