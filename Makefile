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

# The same on a GPU, if there is one. The peers are large, so only this installs them.
bench: $(INSTALLED)
	$(BIN)/pip install --quiet --editable '.[dev,bench]'
	$(BIN)/python benchmarks/epoch.py
	$(BIN)/python benchmarks/epoch.py --patients 500 --tiles 30 --width 192 --in-memory --epochs 5
	$(BIN)/python benchmarks/slides.py
	$(BIN)/python benchmarks/volumes.py
	$(BIN)/python benchmarks/report_epoch.py
	$(BIN)/python benchmarks/generation.py
	$(BIN)/python benchmarks/bootstrap.py
	$(BIN)/python benchmarks/scale.py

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
