PYTHON ?= python3
PYTEST := .venv/bin/pytest --numprocesses=2 --dist=loadfile
PIP := .venv/bin/pip install --quiet --disable-pip-version-check
export PYTHON

.PHONY: setup demo tools lint test test-slow test-full test-nixos docs reference lock renew

setup: .venv/.installed
	@scripts/install-system.sh demo

demo: setup
	.venv/bin/testbed demo

tools: .venv/.installed-dev
	@scripts/install-system.sh demo test
	@set -e; for script in $(wildcard scripts/tools/*.sh); do $$script; done

lint: tools
	@set -e; for script in scripts/lint/*.sh; do echo $$script; $$script; done

test: lint
	$(PYTEST)

test-slow: tools
	@scripts/install-system.sh slow
	$(PYTEST) -m slow

# Some containers set this, and the tests would then compile PyTorch at every start.
test-full: export PYTHONDONTWRITEBYTECODE :=
# The third worker keeps two cores busy while a test waits for a timeout or a download.
test-full: tools
	@scripts/install-system.sh slow full
	$(PYTEST) --numprocesses=3 --no-loadscope-reorder -m full

# One guest at a time: the tests share systems, and disks that are slow to install.
test-nixos: tools
	@scripts/install-system.sh slow nixos
	.venv/bin/pytest -m nixos

docs: .venv/.installed-dev
	scripts/lint/docs.sh

reference: .venv/.installed
	.venv/bin/python scripts/reference

lock: .venv/.installed
	scripts/lock-python.sh

renew: .venv/.installed
	scripts/renew-pins.sh

# -I keeps the checkout off sys.path, where profile.py would shadow Python's own.
.venv/bin/pip:
	@scripts/install-system.sh demo
	$(PYTHON) -I -m venv .venv

.venv/.installed: pyproject.toml requirements/setup.txt | .venv/bin/pip
	$(PIP) --require-hashes --requirement requirements/setup.txt
	$(PIP) --no-deps --no-build-isolation --editable .
	@touch $@

.venv/.installed-dev: requirements/dev.txt .venv/.installed
	$(PIP) --require-hashes --requirement requirements/dev.txt
	@touch $@
