VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: setup demo lint test test-long format

setup:
	@scripts/setup.sh $(VENV)

demo: setup
	@exec $(BIN)/vitac demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	scripts/isolated.sh $(BIN)/pytest -q

test-long: setup
	$(BIN)/pytest -q -m long

format: setup
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
