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

# Rebuilds the checkpoint that ships in vitac_wm/model/pretrained. Running it again resumes.
pretrained: export VITAC_CACHE = runs/pretrained/cache
pretrained: setup
	for task in cuboid u-block charger cucumber; do \
		$(BIN)/vitac simulate --task $$task --episodes 260 --failures 0.35 --counterfactuals 0.5 \
			--out runs/pretrained/episodes/$$task || exit; \
	done
	$(BIN)/vitac train runs/pretrained/episodes --out runs/pretrained/model --steps 9000
