import json

import pytest

from cli.in_process import invoke
from ome.entries import TAG, claim, imported

URL = "postgresql://app:hunter2@127.0.0.1/db"


@pytest.mark.parametrize(
    "slip", [(), ("--source-saver",), ("--source-saver-type",), ("--reducer",)]
)
def test_a_url_in_the_wrong_place_shows_no_password(ome, slip):
    command = "verify", "langgraph", "--deployment-id", "test"
    result = invoke(*command, *slip, URL, env=ome.env("migration"))
    assert result.status != 0 and "postgresql://app:***@" in result.err
    assert "hunter2" not in result.out + result.err


def test_output_is_utf8_in_any_locale(osyra, ome, client):
    imported(client, claim("caf\u00e9 \U0001f600"))
    env = ome.env("migration") | {"PYTHONIOENCODING": "ascii"}
    done = osyra("ome", "list-by-tag", "--tag", TAG, "--json", env=env, encoding="utf-8")
    assert json.loads(done.stdout)["body"] == "caf\u00e9 \U0001f600"
