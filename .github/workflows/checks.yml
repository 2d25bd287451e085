name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    # Pinned, as the tests need the Open MPI 4 of this release.
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    env:
      # Docker is not listed, so its tests must run. The runner has Pulumi, but the stack tests have never been tried
      # with the published plugins: see CONTRIBUTING.md.
      TEST_WITHOUT: a GPU,Pulumi
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Let tests make network namespaces without root
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Make room for torch's CUDA libraries and the images
        run: sudo rm -rf /usr/local/lib/android
      - run: bash .ci/run
