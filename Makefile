# Each target sets up its own virtual environment, with Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv

# CuPy's extra follows the newest CUDA that the NVIDIA driver supports. With no driver it is empty.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9][0-9]*\).*/\1/p')
EXTRA ?= $(if $(filter-out 9 10 11,$(CUDA)),$(if $(filter 12,$(CUDA)),cuda12,cuda13))

.PHONY: demo dev docs test test-quick

demo: $(VENV)/installed-$(EXTRA)
	$(VENV)/bin/gpuboost train examples/penguins.csv --target species --drop year --auto \
		--output $(VENV)/penguins.json

# The dev extra brings CuPy for CUDA 13, so it stays apart from the demo's environment.
dev: $(VENV)/dev/installed-$(EXTRA)

# The manual as a site, with the API reference. A warning, such as a broken link, is an error.
docs: dev
	$(VENV)/dev/bin/python -m sphinx --fail-on-warning --fresh-env --quiet --conf-dir docs . build/site

test: dev
	$(VENV)/dev/bin/python -m pytest -n auto --maxprocesses=4 --dist loadfile

# The core, without the front doors, the files and NVIDIA's compiler.
test-quick: dev
	$(VENV)/dev/bin/python -m pytest -n auto --maxprocesses=4 --dist loadfile \
		tests/backends tests/boosting tests/metrics tests/objectives tests/portable tests/tree \
		--ignore tests/backends/cuda

$(VENV)/installed-$(EXTRA): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable ".$(if $(EXTRA),[$(EXTRA)])"
	touch $@

$(VENV)/dev/installed-$(EXTRA): pyproject.toml
	$(PYTHON) -m venv $(VENV)/dev
	$(VENV)/dev/bin/python -m pip install --quiet --no-compile --editable ".[dev]" \
		$(if $(filter cuda13,$(EXTRA)),"cupy-cuda13x[ctk]")
	touch $@
