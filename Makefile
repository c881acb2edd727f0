PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
SIMULATED := runs/simulated/patients.csv

.PHONY: demo test lint bench train-survbind

demo: $(INSTALLED)
	$(BIN)/survbind demo $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest -n 2 $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(INSTALLED)
	$(BIN)/python benchmarks/epoch.py
	$(BIN)/python benchmarks/bootstrap.py

# With no CONFIG, this trains on a simulated cohort.
train-survbind: $(INSTALLED) $(if $(CONFIG),,$(SIMULATED))
	$(BIN)/survbind fit $(if $(CONFIG),--config "$(CONFIG)",--config lightning_configs/survbind_small.yaml --data.table $(SIMULATED) --data.split split) $(ARGS)

$(SIMULATED): | $(INSTALLED)
	$(BIN)/survbind simulate $(dir $@)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
