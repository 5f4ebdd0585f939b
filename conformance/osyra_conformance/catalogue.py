"""Prints docs/checks.md: `python -m osyra_conformance.catalogue > docs/checks.md`."""

from osyra_conformance.checks import Check, suite_modules

_INTRODUCTION = """\
# Checks

Every check that `pytest --osyra-conformance` runs, and what goes wrong in an application when it
fails. Select checks by id with `-k`. [Checking a saver](checking-a-saver.md) explains verdicts and
waivers.

`python -m osyra_conformance.catalogue > docs/checks.md` writes this page from the code.
"""


def catalogue() -> str:
    parts = [_INTRODUCTION]
    for module in suite_modules():
        parts.append(f"## {module.suite.name}\n\n{(module.__doc__ or '').strip()}\n")
        if module.suite.name != "upstream":  # Its checks depend on what is installed.
            header = "| Check | Rule | If it fails | Graded under |\n|---|---|---|---|\n"
            parts.append(header + "".join(map(_row, module.suite.checks)))
    return "\n".join(parts)


def _row(check: Check) -> str:
    limits = [f"Needs {feature.package} {feature.since}." for feature in check.needs]
    limits += [] if check.quick else ["Not in `quick`."]
    rule = " ".join([check.title, *limits])
    return f"| `{check.id}` | {rule} | {check.impact or 'It never fails.'} | {check.capability} |\n"


if __name__ == "__main__":
    print(catalogue(), end="")
