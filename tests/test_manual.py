"""Runs the commands and snippets of the README and the migration page."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def follow(page, folder):
    """Save each Python block under the name in its first line, and run the bash blocks as one."""
    blocks = re.findall(r"(?ms)^```(bash|python)\n(.*?)^```", (ROOT / page).read_text())
    for language, code in blocks:
        if language == "python":
            (folder / code.split()[1]).write_text(code)
    script = "".join(code for language, code in blocks if language == "bash")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with (folder / "output").open("w+") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = shell.wait(300)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
        output.seek(0)
        printed = output.read()
    assert status == 0, printed
    return printed


def test_the_migration_page(tmp_path):
    printed = follow("docs/migrating.md", tmp_path)
    with_gap, complete = printed.split("osyra-migrate")[0], printed.split("PASS")[-1]
    assert "not back-filled" in with_gap
    assert "A NEW QUESTION" in with_gap
    assert "AN OLD QUESTION" in complete
    assert (tmp_path / "sign-off/report.html").exists()


def test_the_readme(tmp_path):
    printed = follow("README.md", tmp_path)
    assert "PASS" in printed
    assert "Hello" in printed


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
