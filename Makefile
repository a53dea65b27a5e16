PYTHON ?= python3
VERSION := $(shell cat .python-version)
BIN := .venv/bin
UV := "$(CURDIR)/$(BIN)/uv"
DEMO := qhybrid train --data digits --check-on fake_fez
PIP := $(UV) pip install --quiet --only-binary :all: --constraint "$(CURDIR)/constraints.txt"

# orjson, which IBM's client needs, tags its Linux wheel for glibc 2.39 but uses no symbol newer
# than 2.14. It is installed separately, or an older Linux would have to compile it with Rust.
ifeq ($(shell uname -s),Linux)
ORJSON_PLATFORM := --python-platform $(shell uname -m)-manylinux_2_39
endif
# $(call install,ENVIRONMENT,REQUIREMENT)
install = echo orjson | $(PIP) --python $(1) --excludes - $(2) && \
	$(PIP) --python $(1) $(ORJSON_PLATFORM) orjson

.PHONY: demo test test-quick lint docs check-wheel upgrade bench bench-sweep bench-gpu

demo: .venv/installed
	$(BIN)/$(DEMO)

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 8

test-quick: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/installed-dev
	rm -rf build/pages && mkdir -p build/pages
	cp -r README.md CHANGELOG.md LICENSE circuits docs examples runtime_jobs build/pages
	$(BIN)/mkdocs build

check-wheel: $(BIN)/uv
	directory=$$(mktemp -d) && trap 'rm -rf "$$directory"' EXIT && rm -rf build/lib && \
	$(UV) build --quiet --python $(BIN)/python --wheel --out-dir "$$directory" && \
	$(UV) venv --quiet --python $(BIN)/python "$$directory/env" && cd "$$directory" && \
	$(call install,env,qhybrid-*.whl) && env/bin/$(DEMO)

upgrade: $(BIN)/uv
	$(UV) pip compile --quiet --python $(BIN)/python --upgrade --all-extras --no-annotate \
		--custom-compile-command "make upgrade" --output-file constraints.txt pyproject.toml

bench: .venv/installed-bench
	for name in steps shapes noise limits restarts qiskit_ml aer hardware tables; do \
		$(BIN)/python -m benchmarks.$$name || exit; done

bench-sweep: .venv/installed-bench
	$(BIN)/python -m benchmarks.sweep

bench-gpu: .venv/installed-bench .venv/installed-test
	$(BIN)/python -m benchmarks.gpu

# A failed recipe would print two lines; $(error) prints one, before anything is created.
FOUND = $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
WRONG_PYTHON = qhybrid requires Python $(VERSION), but $(PYTHON) is $(or $(FOUND),missing). \
	Run make PYTHON=python$(VERSION)

$(BIN)/uv: .python-version
	$(if $(filter $(VERSION),$(FOUND)),,$(error $(WRONG_PYTHON)))
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --only-binary :all: uv
	touch $@

.venv/installed: pyproject.toml constraints.txt $(BIN)/uv
	$(call install,.venv,--no-binary qhybrid --editable .)
	touch $@

.venv/installed-%: .venv/installed
	$(call install,.venv,--no-binary qhybrid --editable ".[$*]")
	touch $@
