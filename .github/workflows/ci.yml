name: CI

on:
  push:
    branches: [main]
  pull_request:

jobs:
  test:
    runs-on: ubuntu-latest
    # The tests compile the kernels and the plugin with nvcc. They need no GPU.
    container: nvidia/cuda:13.0.0-devel-ubuntu24.04
    timeout-minutes: 45
    steps:
      - run: apt-get update && apt-get install --yes bzip2 cmake git python3-dev python3-venv
      - uses: actions/checkout@v4
      # .ci/run gets Python 3.10 with it.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: bash .ci/run
