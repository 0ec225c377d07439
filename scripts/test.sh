#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test.
# Usage: scripts/test.sh [--quick]    With --quick, it runs a sample that takes a few minutes.
set -euo pipefail
[[ $# == 0 || $* == --quick ]] || { sed -n '2,3s/^# //p' "$0" >&2; exit 1; }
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
ctest=(ctest --test-dir build --output-on-failure --parallel "$(nproc)")
pytest=(.venv/bin/pytest --quiet --numprocesses "$(nproc)" --dist loadfile)
if [[ $* == --quick ]]; then
  ctest+=(--label-regex quick)
  pytest+=(-m quick)
fi
status=0
"${ctest[@]}" || status=1
"${pytest[@]}" || status=1
exit "$status"
