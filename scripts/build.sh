#!/usr/bin/env bash
# Builds the tools and libraries, optimised, into build/bin and build/lib.
# Usage: scripts/build.sh [TARGET...]    DISTOPT_PRESET picks another CMake preset.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/packages.sh

require_packages "${build_packages[@]}"
preset=${DISTOPT_PRESET:-release}
cmake --preset "$preset" --log-level=WARNING
cmake --build --preset "$preset" --parallel "$(nproc)" --target "${@:-product}"
