#!/usr/bin/env bash
# Trains the Llama example on 8 CPU ranks beside one device, and writes its CUDA bundle.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/build.sh
example=(examples/llama/model.mlir --plan examples/llama/plan.json)
mkdir -p build/demo

echo
echo "Training a small Llama on 8 ranks (dp 2 x pp 2 x mp 2), and on one device:"
build/bin/dist-run "${example[@]}" --steps 30 --check --report build/demo/report.json
echo "The report is in build/demo/report.json."

echo
if [[ -e build/lib/libdistopt-nvrtc.so ]]; then
  build/bin/dist-compile "${example[@]}" --target cuda -o build/demo/cuda
  echo "The same program for 8 GPUs is in build/demo/cuda."
else
  echo "No CUDA bundle was written: that needs the CUDA toolkit, 12.8 or later, and NCCL."
fi
