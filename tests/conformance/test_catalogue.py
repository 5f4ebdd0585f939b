from pathlib import Path

from osyra_conformance.catalogue import catalogue


def test_the_page_of_checks_matches_the_code():
    page = Path(__file__).parents[2] / "docs" / "checks.md"
    assert page.read_text() == catalogue(), "python -m osyra_conformance.catalogue > docs/checks.md"
