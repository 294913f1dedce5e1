PYTHON ?= python$(file < .python-version)
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.runtime
	$(BIN)/amdnode demo $(FILES)

test: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The viewer that tests open the results in.
.cache/ohif:
	mkdir -p $@.part
	cd $@.part && npm pack --silent @ohif/app@3.14.1 && tar -xzf *.tgz --strip-components 1 && rm *.tgz
	mv $@.part $@

# The demo needs no torch, so it does not wait for it.
.venv/.runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
