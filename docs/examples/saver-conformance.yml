# Copy this to .github/workflows/ in a saver's repository, and name your own factory below.
# OSYRA_LANGGRAPH is a repository variable: the git URL of osyra-langgraph.
name: Saver conformance

on: [push, pull_request]

permissions:
  contents: read

jobs:
  conformance:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install . "osyra-langgraph[conformance] @ git+${SOURCE:?set OSYRA_LANGGRAPH}"
        env:
          SOURCE: ${{ vars.OSYRA_LANGGRAPH }}
      - run: pytest --osyra-conformance --osyra-saver my_saver.py:make --osyra-report report
      - if: ${{ !cancelled() }}
        run: cat report/report.md >> "$GITHUB_STEP_SUMMARY"
