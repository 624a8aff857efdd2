PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH):$(abspath .tools/bin)

.PHONY: demo test lint format nats-server

demo: $(VENV)/.installed nats-server
	@$(BIN)/halfhalt demo

test: $(VENV)/.installed-dev nats-server
	$(BIN)/pytest -q -n 3

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

nats-server:
	@scripts/get-nats-server .tools/bin

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e .
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

.PHONY: test-install
test-install: nats-server
	PYTHON=$(PYTHON) scripts/check-install
