# shellcheck shell=bash
# Defines require_packages, for the other scripts to source.

# shellcheck disable=SC2034  # build.sh reads it.
build_packages=(
  cmake ninja-build ccache gcc clang-22 lld-22 llvm-22-dev llvm-22-tools libmlir-22-dev
  mlir-22-tools nlohmann-json3-dev libdnnl-dev libcli11-dev libgtest-dev libgmock-dev
  libboost-context-dev libclang-rt-22-dev libopenmpi-dev openmpi-bin libmimalloc-dev libdlpack-dev
)

explain_packages() {
  cat >&2 <<END
distopt needs CMake 3.25, Ninja, clang and lld 22, LLVM and MLIR 22 with their tools,
nlohmann_json 3.11, oneDNN 2.6, CLI11, DLPack, GoogleTest, Boost.Context and Open MPI; and
Python 3.11 for the Python package and the tests. On Debian 12, install these packages:

  $*
END
}

# Installs those of the named Debian packages that are missing. On other systems it says what
# to install if the tools are not there.
require_packages() {
  local missing=() package sudo=()
  if ! command -v apt-get >/dev/null; then
    for package in cmake ninja clang++-22 llvm-config-22; do
      command -v "$package" >/dev/null || { explain_packages "$@"; return 1; }
    done
    return 0
  fi

  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "Installing ${missing[*]}"
  if ! { "${sudo[@]}" apt-get update -qq &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq -y --no-install-recommends "${missing[@]}"; }; then
    explain_packages "${missing[@]}"
    return 1
  fi
}
