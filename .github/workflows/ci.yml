name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-latest
    # The scripts install what they need on Debian 12, except the CUDA toolkit and NCCL.
    container: debian:12
    timeout-minutes: 120
    env:
      CCACHE_DIR: ${{ github.workspace }}/../ccache
    steps:
      - name: Install what the other steps need
        run: apt-get update -qq && apt-get install -qq -y --no-install-recommends bzip2 ca-certificates git zstd
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: ${{ env.CCACHE_DIR }}
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - name: Install CUDA and NCCL, which need no GPU
        uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-root-path: /opt/mamba
          environment-name: cuda
          create-args: >-
            --channel conda-forge cuda-version=13.0 cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev
            cuda-driver-dev cuda-nvrtc-dev libcublas-dev nccl
      - run: |
          git config --global --add safe.directory "$PWD"
          export CUDAToolkit_ROOT=/opt/mamba/envs/cuda NCCL_ROOT=/opt/mamba/envs/cuda
          PATH=$PATH:$CUDAToolkit_ROOT/bin .ci/run
