# All that builds distopt, for a machine without root. See docs/installing.md.
name: distopt
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - git
  - cmake>=3.25
  - ninja
  - clangxx=21.1
  - lld=21.1
  - mlir=21.1
  - zlib
  - nlohmann_json
  - cli11
  - dlpack
  - onednn
  - openmpi
