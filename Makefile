PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test check docs benchmark

demo: radon.csv $(VENV)/ready
	$(BIN)/conjugo fit radon.csv "log_radon ~ floor + (1|county)"

test: $(VENV)/ready
	$(BIN)/pytest -n auto

check: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/ready
	$(BIN)/mkdocs build --strict

benchmark: $(VENV)/ready
	$(BIN)/pip install --quiet -e ".[peers]"
	$(BIN)/python -m benchmarks.sampling

radon.csv: | $(VENV)/ready
	$(BIN)/python scripts/radon_csv.py $@

$(VENV)/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@
