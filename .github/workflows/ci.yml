name: CI
on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 4 * * 1"  # A new release of CAMB can change its numerics.
permissions:
  contents: read
jobs:
  run:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"  # The oldest dependencies have wheels for it.
      - run: .ci/run
        env:
          TEST_DATA: none  # The repository holds no real data, so the tests on it skip.
