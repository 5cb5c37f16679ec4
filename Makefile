# Each target installs what it needs into .venv the first time, at the versions in constraints.txt.

PYTHON_VERSION := $(shell cat .python-version)
# Without that version, python3 is resolved outside the checkout, where a version manager ignores .python-version.
PRINT_EXECUTABLE := -c 'import sys; print(sys.executable)' 2>/dev/null
PYTHON ?= $(shell python$(PYTHON_VERSION) $(PRINT_EXECUTABLE) || (cd / && python3 $(PRINT_EXECUTABLE)) || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
extras = $(addprefix .venv/installed-,$(1))

.PHONY: run test lint bench install
.NOTPARALLEL:

# Serves the example on port 8000. ARGS are further options, as in ARGS="--port 8001".
run: .venv/installed
	$(BIN)/knn serve --example $(ARGS)

# Two files at a time, as most tests wait for a server or a browser. ARGS="-n 0" runs them in one process.
test: $(call extras,test)
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

# mypy reads the types of the optional back ends too.
lint: $(call extras,lint postgres ray)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(call extras,bench postgres)
	$(BIN)/python -m benchmarks $(ARGS)

# Only installs, as in EXTRAS="postgres ray".
install: .venv/installed $(call extras,$(EXTRAS))

.venv/installed: pyproject.toml constraints.txt .venv/python-$(PYTHON_VERSION)
	@echo "Installing knn-service into .venv. It happens once, and takes about a minute."
	@$(INSTALL) .
	@touch $@

.venv/installed-%: .venv/installed
	@echo "Installing the $* extra."
	@$(INSTALL) ".[$*]"
	@touch $@

# Named after the version, so that .venv is created again when .python-version changes.
.venv/python-$(PYTHON_VERSION):
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < tuple(map(int, "$(PYTHON_VERSION)".split("."))))' 2>/dev/null || { \
	  echo "knn-service needs Python $(PYTHON_VERSION) or later, and '$(PYTHON)' is older or missing." \
	    "Name another, as in: make run PYTHON=/path/to/python$(PYTHON_VERSION)" >&2; exit 1; }
	@"$(PYTHON)" -c 'import ensurepip, venv' 2>/dev/null || { \
	  echo "'$(PYTHON)' cannot create virtual environments." \
	    "On Debian or Ubuntu, run: sudo apt install python3-venv" >&2; exit 1; }
	"$(PYTHON)" -m venv --clear .venv
	@touch $@
