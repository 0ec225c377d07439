#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/packages.sh

require_packages "${build_packages[@]}" python3 python3-venv chromium
[[ -x .venv/bin/pip ]] || python3 -m venv .venv
.venv/bin/pip install --quiet --no-compile --editable '.[dev]' &
installation=$!
scripts/build.sh all
wait "$installation"

export DISTOPT_CACHE=$PWD/build/kernel-cache
# OpenMP's idle threads would spin on the cores that other tests need.
export OMP_WAIT_POLICY=passive
# Many tests start a Python, and each would compile PyTorch's source anew.
unset PYTHONDONTWRITEBYTECODE
ctest --test-dir build --output-on-failure --parallel "$(nproc)"
.venv/bin/pytest --quiet --numprocesses "$(nproc)" --dist loadfile
