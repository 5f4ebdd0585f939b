# Every target sets up .venv by itself; only Python 3.11+, make and git are needed.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: conformance test lint install

conformance: $(READY)
	$(BIN)/pytest --osyra-conformance --osyra-report build/conformance $(ARGS)

test: $(READY)
	$(BIN)/pytest -n auto $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraints constraints.txt \
		--group dev --editable '.[conformance,postgres,kms,dask,otel]'
	touch $@
