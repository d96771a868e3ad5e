VENV ?= .venv
BIN := $(VENV)/bin

# `make test` runs lint and three lanes of tests side by side, each with its own network and shared
# memory. Tests that keep real time share one lane, to which the others give way.
LIVE := tests/ros tests/arm tests/devices
LEARNING := tests/model tests/act tests/judging tests/stored
PYTEST := scripts/isolated.sh $(BIN)/pytest -q -o faulthandler_timeout=300
YIELDING := nice -n 10

.PHONY: setup setup-test demo lint test test-live test-learning test-rest test-long format pretrained

setup:
	@scripts/setup.sh $(VENV) use

setup-test:
	@scripts/setup.sh $(VENV) test

demo: setup
	@exec $(BIN)/vitac demo

lint: setup-test
	$(YIELDING) $(BIN)/ruff check .
	$(YIELDING) $(BIN)/ruff format --check .
	$(YIELDING) $(BIN)/mypy
	$(YIELDING) $(BIN)/lint-imports

# One thread each, since torch's threads spin while they wait for a core.
test: setup-test
	@echo "Running lint and three lanes of tests; each reports when it ends"
	@OMP_NUM_THREADS=1 $(MAKE) --jobs --keep-going --output-sync --no-print-directory \
		lint test-live test-learning test-rest

test-live: setup-test
	$(PYTEST) $(LIVE)

test-learning: setup-test
	$(YIELDING) $(PYTEST) $(LEARNING)

test-rest: setup-test
	$(YIELDING) $(PYTEST) $(addprefix --ignore=,$(LIVE) $(LEARNING))

# Outside scripts/isolated.sh, since some install packages. Those that use ROS isolate themselves.
test-long:
	@scripts/setup.sh $(VENV) test ffmpeg
	$(BIN)/pytest -q -m long

format: setup-test
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

pretrained: setup
	PATH="$(abspath $(BIN)):$$PATH" scripts/pretrain.sh
