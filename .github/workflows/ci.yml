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
      - run: apt-get update && apt-get install --yes cmake git python3-dev python3-venv
      - uses: actions/checkout@v4
      - run: bash .ci/run
