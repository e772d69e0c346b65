PYTHON ?= python3
BIN := .venv/bin
# Most tests wait on a server rather than compute, so more workers than cores pays.
WORKERS ?= 5
SLOW_TESTS := slow and not stacks
# With it, every pytest worker would compile all the tests again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-without-lab wheel quick quick-tests oldest stacks stories lab lab-down lint format docs bench tools bytecode clean

demo: .venv/.demo ## Rehearse a server that loses requests, then the same server mended
	@$(BIN)/python examples/demo/run.py

test: .venv/.dev ## Everything that CI runs
	$(MAKE) --no-print-directory --jobs=2 --output-sync lint tools bytecode
	$(BIN)/pytest -n 2 -q --dist worksteal --cov -m "not slow and not stacks"
	$(BIN)/pytest -n $(WORKERS) -q --dist loadgroup --durations=15 --snapshot-warn-unused \
	  -m "$(SLOW_TESTS)"

test-without-lab: SLOW_TESTS += and not cluster
test-without-lab: test ## The same on a machine that lacks root or cgroup v1, such as GitHub's runners
	@echo "The tests that need real kubelets, Docker or Podman were left out. See docs/lab.md."

wheel: | $(BIN)/pip ## Build the wheel into dist/
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

quick: bytecode ## The linters, beside the tests that are neither slow nor costly; under a minute
	$(MAKE) --no-print-directory --jobs=2 lint quick-tests

# The third worker uses a core while another waits for a timeout.
quick-tests: .venv/.dev
	$(BIN)/pytest -n 3 -q --dist worksteal -m "not slow and not costly and not stacks"

oldest: ## The quick and costly tests, with the oldest version of each dependency that pyproject.toml allows
	$(PYTHON) -m venv --clear .tools/oldest
	sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\(.*\)",$$/\1==\2/p' pyproject.toml > .tools/oldest/pins
	.tools/oldest/bin/pip install --quiet --editable '.[dev]'
	.tools/oldest/bin/pip install --quiet --no-warn-conflicts --requirement .tools/oldest/pins
	.tools/oldest/bin/pytest -n 3 -q --dist worksteal -m "not slow and not stacks"

stacks: tools bytecode ## The real servers, and the further cases of slow tests, that `make test` has no time for
	$(BIN)/pytest -n 2 -q --dist loadgroup --snapshot-warn-unused -m stacks

stories: tools bytecode ## The six stories on the lab, without lameduck and with it
	$(BIN)/pytest -n 3 -q --dist loadgroup tests/stories

lab: .venv/.dev ## Leave a two-node cluster up to play with
	@$(BIN)/python -m tests.lab up

lab-down: .venv/.dev
	$(BIN)/python -m tests.lab down

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/.dev
	-$(BIN)/ruff check --quiet --fix-only .
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/.dev ## Write the pages that are generated from the code
	$(BIN)/lameduck rules --format markdown > docs/rules.md
	$(BIN)/lameduck servers --format markdown > docs/servers.md
	$(BIN)/python docs/cli.py > docs/cli.md
	$(BIN)/python charts/dashboard.py > charts/lameduck/files/dashboard.json

bench: .venv/.dev tools .tools/checkov .tools/kubernetes ## Measure the figures in docs/benchmarks.md
	$(BIN)/python -m benchmarks

# Peers with many pinned dependencies, so each gets an environment of its own.
.tools/checkov .tools/kubernetes:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --quiet $(@F) || { rm -rf $@; exit 1; }

tools: .venv/.dev ## Fetch Kubernetes, and the servers that the tests stop
	$(BIN)/python -m tests.support.tools

# Some tests run lameduck where it cannot write its own bytecode.
bytecode: .venv/.dev
	$(BIN)/python -m compileall -q src

clean:
	rm -rf .venv .tools build dist

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else \
	  "lameduck needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.demo .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --quiet --no-compile --editable '.[$*]'
	@touch $@
