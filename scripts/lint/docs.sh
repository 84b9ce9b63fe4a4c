#!/bin/sh
set -eu
.venv/bin/python scripts/reference --check
.venv/bin/mkdocs build --strict --quiet
