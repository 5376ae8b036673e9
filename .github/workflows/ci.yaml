name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      # The runner has cgroup v2, which the project's own cluster script does not start on.
      - uses: helm/kind-action@v1
        with:
          cluster_name: forwarder-ci
      - run: sudo env "PATH=$PATH" "HOME=$HOME" KIND_CLUSTER=forwarder-ci .ci/run
