PYTHON ?= python3
BIN = .venv/bin
READY = .venv/.ready
OLDEST = .venv/oldest

.PHONY: demo test test-live lint bench eval scale chaos fuzz oldest lock

demo: $(READY)
	$(BIN)/python -I deploy/demo.py

test: $(READY)
	$(BIN)/python -m pytest -n 3 $(TESTS)

# Spends a few thousand tokens with each provider that you have a key for, so it is not part of `test`.
# Long tracebacks would show arguments, and so keys.
test-live: $(READY)
	$(BIN)/python -m pytest -v --tb=short tests/live/providers.py $(TESTS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Ollie beside other agents. `BENCH="round -p ollie pi"` takes a part, and `BENCH=--help` lists them.
bench: $(READY)
	PYTHONPATH=tests $(BIN)/python -m bench.peers $(BENCH)

# How many small tasks your model solves. It spends your tokens. `EVAL=--help` lists the options.
eval: $(READY)
	PYTHONPATH=tests $(BIN)/python -m evals $(EVAL)

# Ollie at ten times the usual size. `SCALE="journal sessions=10000"` takes parts, at any size.
scale: $(READY)
	PYTHONPATH=tests $(BIN)/python -m bench.scale $(SCALE)

chaos: $(READY)
	PYTHONPATH=tests $(BIN)/python -m chaos $(CHAOS)

# atheris is not among the pinned packages, since it has no wheel for some Pythons and machines.
fuzz: $(READY)
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris
	PYTHONPATH=tests $(BIN)/python -m fuzz $(FUZZ)

# Runs the tests with each dependency at the lower bound that pyproject.toml gives it.
oldest: $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --editable '.[local]'
	$(BIN)/uv pip install --quiet --python $(OLDEST) --group dev
	$(OLDEST)/bin/python -m pytest -n 3 $(TESTS)

# Pins every package of the development environment, for all supported Pythons.
lock: $(READY)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra local --group dev pyproject.toml --output-file requirements-dev.txt

$(READY): pyproject.toml requirements-dev.txt deploy/_ollie.py
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv || \
		{ echo "Ollie needs Python 3.11 or later with venv (on Debian, the package python3-venv)."; exit 1; }
	$(BIN)/pip install --quiet --constraint requirements-dev.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --requirement requirements-dev.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --reinstall-package ollie --editable .
	@touch $@
