#!/usr/bin/env bash
# Builds the runtime on a GPU machine that has neither MLIR nor a network, checks a kit's bundles
# against PyTorch's results, and prints step times beside PyTorch's. bench/gpu/prepare.py makes the kit.
#
# Usage: scripts/gpu-check.sh KIT [WRAPPER...]
# dist-run is started through the wrapper, such as compute-sanitizer, and then not under mpirun too.
set -euo pipefail
[[ -d ${1:-}/check ]] || { sed -n '2,6s/^# \?//p' "$0" >&2; exit 1; }
kit=$(realpath "$1")
wrapper=("${@:2}")
cd "$(dirname "$0")/.."
build='build-runtime'
python=${PYTHON:-python3}
failures=0

count_gpus() {
  if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    tr ',' '\n' <<<"$CUDA_VISIBLE_DEVICES" | grep -c .
  else
    nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU'
  fi
}

# Runs a command, and leaves the rest of its line that starts with $1 in `figure`.
attempt() {
  local output
  if output=$("${@:2}" 2>&1); then
    figure=$(sed -n "s/^$1//p" <<<"$output")
  else
    echo "$output" >&2
    figure=FAILED
    failures=$((failures + 1))
  fi
}

# Usage: check LABEL COMMAND...
check() {
  attempt 'expect: ' "${@:2}" --timeout 120 --steps "$(<"$kit/check/steps")" \
    --inputs "$kit/check/inputs.safetensors" --expect "$kit/check/expected.safetensors"
  printf '%-24s %s\n' "$1" "$figure"
}

# Usage: launch RANKS COMMAND...
launch() {
  mpirun --allow-run-as-root --oversubscribe --bind-to none -np "$@"
}

# NCCL lets ranks share a GPU if each claims a host of its own. They then talk through sockets.
launch_on_one_gpu() {
  local visible=${CUDA_VISIBLE_DEVICES:-0}
  # shellcheck disable=SC2016 # Each rank's shell expands these.
  CUDA_VISIBLE_DEVICES=${visible%%,*} NCCL_SOCKET_IFNAME=lo NCCL_RAS_ENABLE=0 \
    launch "$1" sh -c 'NCCL_HOSTID=rank$OMPI_COMM_WORLD_RANK exec "$@"' sh "${@:2}"
}

time_steps() {
  attempt 'median step: ' "$@" --steps 20
  printf ' %16s' "$figure"
}

gpus=$(count_gpus) || { echo "This machine has no GPU, or no NVIDIA driver." >&2; exit 1; }
# Without an NCCL of the system's, CMake is shown the one that PyTorch's wheels have brought.
wheel=$("$python" -c 'import nvidia.nccl; print(*nvidia.nccl.__path__)' 2>/dev/null) || true
cmake -S . -B "$build" --log-level=WARNING -DCMAKE_BUILD_TYPE="${CMAKE_BUILD_TYPE:-Release}" \
  -DDISTOPT_RUNTIME_ONLY=ON -DDISTOPT_REQUIRE_CUDA=ON -DDISTOPT_HEADERS="$kit/include" \
  -DCMAKE_DISABLE_FIND_PACKAGE_OneDNN=ON -DCMAKE_SYSTEM_PREFIX_PATH="$wheel"
cmake --build "$build" --parallel "$(nproc)" >"$build/build.log"
run=("${wrapper[@]}" "$build/bin/dist-run")

printf '\nResults against PyTorch, by GPUs and plan:\n'
most=0
for bundle in "$kit"/check/*-*/; do
  name=$(basename "$bundle")
  ranks=${name%%-*}
  if ((ranks <= gpus)); then
    most=$((ranks > most ? ranks : most))
    check "$name" "${run[@]}" "$bundle"
    check "$name, as a graph" "${run[@]}" "$bundle" --cuda-graph
  fi
  if ((ranks == 1 || ${#wrapper[@]} > 0)) || [[ ! -e $build/lib/libdistopt-mpi.so ]]; then
    continue
  elif ((ranks <= gpus)); then
    check "$name, under mpirun" launch "$ranks" "${run[@]}" "$bundle"
  else
    check "$name, on one GPU" launch_on_one_gpu "$ranks" "${run[@]}" "$bundle" --cuda-graph
  fi
done

peers=(eager compile)
if ! "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; then
  printf '\n%s has no PyTorch that sees a GPU, so its columns stay empty.\n' "$python"
  peers=()
fi
printf '\nMedian step times:\n%-4s %-4s %16s %16s %16s %16s\n' \
  GPUs Type distopt 'as a graph' 'PyTorch eager' torch.compile
for ranks in $(printf '%s\n' 1 "$most" | uniq); do
  for precision in f32 bf16; do
    printf '%-4s %-4s' "$ranks" "$precision"
    time_steps "${run[@]}" "$kit/speed/$ranks-$precision"
    time_steps "${run[@]}" "$kit/speed/$ranks-$precision" --cuda-graph
    for mode in "${peers[@]}"; do
      time_steps "$python" bench/gpu/peer.py "$mode" "$precision" --gpus "$ranks" \
        --size "$(<"$kit/speed/size")"
    done
    echo
  done
done

((failures == 0)) || { echo "$failures runs failed." >&2; exit 1; }
