import pytest

from osyra_conformance.waivers import Waiver, apply_waivers, load_waivers
from osyra_langgraph.fidelity.report import Status


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[tool.osyra.waivers]]\ncheck = "identity.case"', "needs a `check` and a `reason`"),
        ('[[tool.osyra.waivers]]\ncheck = "identity.case"\nreason = " "', "and a `reason`"),
        (
            '[[tool.osyra.waivers]]\ncheck = "identity.cas"\nreason = "r"',
            "nearest is 'identity.case'",
        ),
        ('[tool.osyra]\nwaivers = ["identity.case"]', "needs a `check`"),
        ("not toml", "pyproject.toml: "),
    ],
)
def test_a_bad_waiver_names_its_cause(tmp_path, checks, text, message):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(pytest.UsageError, match=message):
        load_waivers(tmp_path / "below", checks)


def test_a_waiver_that_names_a_saver_applies_to_no_other(checks):
    waivers = [Waiver("identity.case", "known", saver="mine.py:make")]
    failed = checks["identity.case"].result(Status.FAILED)
    assert apply_waivers(waivers, "mine.py:make", failed).status is Status.WAIVED
    assert apply_waivers(waivers, "sqlite", failed).status is Status.FAILED
