PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

# One thread for each worker: BLAS threads that outnumber the cores slow everything.
PYTEST = OMP_NUM_THREADS=1 $(1)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-oldest lint bench browser

demo: .venv/core
	$(BIN)/rarefit demo

test: .venv/dev browser
	$(call PYTEST,$(BIN))

# The same tests, with each dependency at its lower bound in pyproject.toml.
test-oldest: browser
	$(PYTHON) -m venv .venv-oldest
	sed -nE 's/^ +"([a-z0-9-]+)(\[.*\])?>=([0-9.]+)",$$/\1==\3/p' pyproject.toml > .venv-oldest/bounds.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/bounds.txt --editable '.[images,cluster,dev]'
	$(call PYTEST,.venv-oldest/bin)

lint: .venv/dev
	$(BIN)/ruff check src tests benchmarks examples
	$(BIN)/ruff format --check src tests benchmarks examples
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)

# The report's tests need `chromium` and `pdftotext` on PATH. Only root can install Debian's packages.
browser:
	@command -v chromium >/dev/null && command -v pdftotext >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium poppler-utils; } \
		|| echo "Chromium or Poppler is not installed, so some browser tests will be skipped."

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[images,cluster,dev]'
	touch $@

.venv/bench: .venv/dev
	$(INSTALL) '.[bench]'
	# Without its dependency openvino-telemetry, which sends usage data.
	$(BIN)/pip install --quiet --no-deps openvino
	touch $@
