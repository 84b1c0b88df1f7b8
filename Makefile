PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint

run: .venv/installed
	$(BIN)/sage-bench run suites/quick.toml

test: .venv/installed-dev lint
	$(BIN)/pytest -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

# torchattacks pins an old requests and pulls in torchvision, and needs neither.
# cicflowmeter asks for Python 3.12, and runs on 3.11.
.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	$(BIN)/pip install -q -c constraints.txt requests scapy
	$(BIN)/pip install -q --no-deps torchattacks==3.5.1
	$(BIN)/pip install -q --no-deps --ignore-requires-python cicflowmeter==0.5.0
	touch $@
