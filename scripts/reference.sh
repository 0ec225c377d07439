#!/usr/bin/env bash
# Makes docs/reference anew from the definitions of the ops, attributes and passes.
set -euo pipefail
cd "$(dirname "$0")/.."

DISTOPT_PRESET=release scripts/build.sh reference
mkdir -p docs/reference
cp build/reference/*.md docs/reference
