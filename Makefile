PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
LOWEST = $(VENV)/lowest

# Some tests of every layer, for `make quick`.
QUICK = native tables graphs ir codegen numerics model engines results network \
	distributions/test_battery.py distributions/test_interface.py \
	reduce/test_conjugate.py reduce/test_gaussian.py \
	reduce/test_centring.py reduce/test_rows.py \
	storage/test_format.py storage/test_round_trip.py \
	inference/test_fitting.py inference/test_repair.py \
	inference/test_estimates.py inference/test_evidence.py inference/test_prediction.py \
	inference/test_updating.py \
	plots/test_effects.py report/test_displays.py report/test_report_option.py \
	formula/test_design.py formula/test_densities.py \
	tools/test_ab.py tools/test_samplers.py cluster/test_parts.py \
	cli/test_fit_command.py cli/test_everyday_commands.py

.PHONY: demo test quick floors check docs draft benchmark

demo: radon.csv $(VENV)/ready
	$(BIN)/conjugo fit radon.csv "log_radon ~ floor + (1|county)"

test: $(VENV)/ready
	$(BIN)/pytest -n auto

quick: $(VENV)/ready
	$(BIN)/pytest -n auto $(addprefix tests/,$(QUICK))

# The smoke test, on the lowest version of each dependency that pyproject.toml allows.
floors: $(VENV)/ready
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct -r pyproject.toml --extra dask
	$(BIN)/uv pip install --quiet --python $(LOWEST) --no-deps --no-cache .
	$(LOWEST)/bin/python scripts/smoke.py

check: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/ready
	$(BIN)/mkdocs build --strict

draft: $(VENV)/ready
	MANUAL_DRAFT=1 $(BIN)/mkdocs serve

benchmark: $(VENV)/ready
	$(BIN)/pip install --quiet -e ".[peers]"
	$(BIN)/python -m benchmarks.sampling

radon.csv: | $(VENV)/ready
	$(BIN)/python scripts/radon_csv.py $@

$(VENV)/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt -e ".[dev]"
	touch $@
