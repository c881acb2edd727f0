PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
SIMULATED := runs/simulated/patients.csv
SIMULATED_CHESTS := runs/simulated-chests/studies.csv

.PHONY: demo test lint bench train-survbind train-mranet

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

# With no CONFIG, these train on a simulated cohort.
train-survbind: $(INSTALLED) $(if $(CONFIG),,$(SIMULATED))
	$(BIN)/survbind fit $(if $(CONFIG),--config "$(CONFIG)",--config lightning_configs/survbind_small.yaml --data.table $(SIMULATED) --data.split split) $(ARGS)

train-mranet: $(INSTALLED) $(if $(CONFIG),,$(SIMULATED_CHESTS))
	$(BIN)/survbind fit $(if $(CONFIG),--config "$(CONFIG)",--config lightning_configs/mranet_small.yaml --data.table $(SIMULATED_CHESTS)) $(ARGS)

$(SIMULATED_CHESTS): | $(INSTALLED)
	$(BIN)/survbind simulate --chest $(dir $@)

$(SIMULATED): | $(INSTALLED)
	$(BIN)/survbind simulate $(dir $@)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
