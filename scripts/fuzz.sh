#!/usr/bin/env bash
# Fuzzes the readers of users' files under AddressSanitizer and UndefinedBehaviorSanitizer.
# Usage: scripts/fuzz.sh [SECONDS [READER...]]    An input that fails is left in build-fuzz/READER.
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=${1:-600}
readers=("${@:2}")
((${#readers[@]})) || readers=(ir exec manifest plan cluster safetensors index)

DISTOPT_PRESET=fuzz scripts/build.sh distopt-fuzzer dist-opt

# Writes each part of the lit tests that the input names to the folder $1, without its comments.
split_tests() {
  # shellcheck disable=SC2016
  xargs awk -v to="$1" \
    'FNR == 1 || /^\/\/ *(-----|--- )/ { close(file); file = to "/lit" ++parts }
     !/^ *\/\// { print > file }'
}

# Fills the folder $2 with valid inputs of the reader $1.
seed() {
  local kept=test/compatibility plan
  case $1 in
    plan) cp "$kept/plan.json" "$2/kept" && cp examples/llama/plan.json test/lit/Inputs/*.json "$2" ;;
    cluster) echo '{"base": "a100", "device": {"flops": {"f32": 1e9}}, "efficiency": {}}' >"$2/base" ;;
    safetensors) cp "$kept"/*.safetensors "$kept"/*/*.safetensors "$2" --update ;;
    manifest) cp "$kept/cpu-bundle-1/manifest.json" "$2" ;;
    index)
      cp "$kept/checkpoint-1/index.json" "$2"
      local added='"rows":8,"tag":"1","attempt":"1","ancestors":{"2":1},"groups":[["*"]],'
      added+='"settings":{"lr":{"value":1,"initial":2}},"attachment":{"file":"a.bin","checksum":"f"},'
      added+='"export":{"file":"a.safetensors","tensors":{"w":"up.weight"},"beside":{"b":""}},'
      sed -e "s/\"format_version\":1,/\"format_version\":2,$added/" -e 's/"blocks"/"updates":1,&/' \
        "$kept/checkpoint-1/index.json" >"$2/format-2"
      ;;
    ir)
      plan=$(tr -d '\n' <"$kept/plan.json")
      { echo "// $plan" && cat "$kept/model.mlir"; } >"$2/planned"
      git ls-files 'test/lit/*.mlir' | split_tests "$2"
      ;;
    exec)
      local lower=(build-fuzz/bin/dist-opt "$kept/model.mlir" "--dist-pipeline=plan=$kept/plan.json")
      "${lower[@]}" --nn-fuse --nn-to-linalg -o "$2/unplanned"
      "${lower[@]}" --exec-pipeline -o "$2/planned"
      git grep -l 'exec\.view' 'test/lit/*.mlir' | split_tests "$2"
      ;;
  esac
}

fuzz() {
  local folder=build-fuzz/$1
  mkdir -p "$folder/corpus"
  seed "$1" "$folder/corpus"
  # The words that the readers know: the schema's, and the ops' names.
  { grep -oh '"[a-z_0-9]*"' docs/plan.schema.json &&
    grep -ohE '\b(nn|dist|exec)\.[a-z_]+' docs/reference/*.md | sed 's/.*/"&"/'; } | sort -u >"$folder/words"
  DISTOPT_READER=$1 build-fuzz/test/distopt-fuzzer "$folder/corpus" -dict="$folder/words" -max_total_time="$seconds" \
    -timeout=120 -len_control=0 -artifact_prefix="$folder/" >"$folder/log" 2>&1 || { tail -n 60 "$folder/log"; return 1; }
  echo "$1: $(tail -n 1 "$folder/log")"
}

# LLVM's prebuilt libraries know nothing of the sanitizer's marks.
export ASAN_OPTIONS=allow_user_poisoning=0:detect_container_overflow=0
export seconds
export -f split_tests seed fuzz
# shellcheck disable=SC2016
printf '%s\n' "${readers[@]}" | xargs -n 1 -P "$(nproc)" bash -euo pipefail -c 'fuzz "$0"'
