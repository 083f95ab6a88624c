# Every target sets up what it needs in .venv, and rebuilds the extensions when src_ext changes.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PIP := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check

# A few of the smallest timings. `asv check` loads them all.
QUICK := --bench "^races\..*'gut'" --bench "^scaling\..*time_infer\((4, 0|9|100)\)" \
         --bench "^tabular\..*\(4, ('fasteeinfer'|1)\)"

.PHONY: demo install test lint lint-rules lint-format lint-types lint-layers bench-quick race docs picture dist clean
.PRECIOUS: .venv/with-%

demo: .venv/built
	mkdir -p demo
	.venv/bin/fasteeinfer simulate p53 --steps 100 --seed 0 --out demo/p53.csv
	.venv/bin/fasteeinfer infer p53 demo/p53.csv
	@echo
	.venv/bin/fasteeinfer simulate gut --steps 100 --trajectories 50 --seed 0 --out demo/gut.csv
	.venv/bin/fasteeinfer infer gut demo/gut.csv

install: .venv/built

# Two processes fill two cores, so BLAS threads would only spin.
test: .venv/with-test
	OPENBLAS_NUM_THREADS=1 .venv/bin/python -m pytest --numprocesses 2 --dist loadfile

lint: lint-rules lint-format lint-types lint-layers

lint-rules: .venv/with-lint
	.venv/bin/ruff check --output-format concise .

lint-format: .venv/with-lint
	.venv/bin/ruff format --check .

lint-types: .venv/with-lint
	.venv/bin/mypy

lint-layers: .venv/with-lint
	.venv/bin/lint-imports --no-cache

bench-quick: .venv/with-bench
	cd asv_bench && "$(BIN)/asv" machine --yes > /dev/null
	cd asv_bench && "$(BIN)/asv" check --python=same
	cd asv_bench && "$(BIN)/asv" run --python=same --quick --show-stderr $(QUICK)

race: .venv/with-bench
	cd asv_bench && "$(BIN)/python" race.py

# The manual and its reference, as site/index.html. A broken link fails the build.
docs: .venv/with-docs
	.venv/bin/zensical build --clean --strict

picture: .venv/built
	.venv/bin/python docs/draw_result.py

dist: .venv/with-dist
	.venv/bin/python -m build

clean:
	rm -rf .venv build dist demo site *.egg-info fasteeinfer/*.so

.venv/bin/pip:
	$(PYTHON) -m venv .venv

# The folder's own time changes when a file is added or removed.
.venv/built: pyproject.toml setup.py src_ext $(wildcard src_ext/* src_ext/*/*) | .venv/bin/pip
	@echo "Installing the dependencies and compiling the extensions in .venv: this takes a minute or two."
	$(PIP) --editable .
	@touch $@

# The package is installed by now, so this only adds an extra's dependencies and compiles nothing.
.venv/with-%: .venv/built
	$(PIP) "fasteeinfer[$*]"
	@touch $@
