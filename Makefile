PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
# CuPy comes too where NVIDIA's driver is installed.
CUDA := $(if $(shell command -v nvidia-smi),cuda)

export PATH := $(BIN):$(PATH)

.PHONY: run lab test lint figures

run: $(VENV)/.run  ## run the lever sweep; add parameters with ARGS="-p programs 16"
	cd notebooks && "$(BIN)/papermill" sweep.ipynb out.ipynb -p wide_frac 25 $(ARGS)

lab: $(VENV)/.run  ## open JupyterLab, on localhost and with its token
	"$(BIN)/jupyter" lab --ip=127.0.0.1 --LabApp.default_url=/lab/tree/notebooks/tour.ipynb $(ARGS)

test: $(VENV)/.test
	"$(BIN)/pytest" -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.lint
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

figures: $(VENV)/.run  ## redraw the figures in docs/ from data/
	"$(BIN)/python" docs/figures.py

$(VENV)/.run: pyproject.toml
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet --editable ".$(if $(CUDA),[$(CUDA)])"
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.run
	"$(BIN)/python" -m pip install --quiet --editable ".[$*]"
	touch $@
