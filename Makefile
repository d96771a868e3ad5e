VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: setup setup-test demo lint test test-long format pretrained

setup:
	@scripts/setup.sh $(VENV) use

setup-test:
	@scripts/setup.sh $(VENV) test

demo: setup
	@exec $(BIN)/vitac demo

lint: setup-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	scripts/isolated.sh $(BIN)/pytest -q -o faulthandler_timeout=300

# Outside scripts/isolated.sh, since some install lerobot. Those that use ROS isolate themselves.
test-long:
	@scripts/setup.sh $(VENV) test ffmpeg
	$(BIN)/pytest -q -m long

format: setup-test
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

pretrained: setup
	PATH="$(abspath $(BIN)):$$PATH" scripts/pretrain.sh
