"""These only parse addresses; nothing connects."""

import pytest

from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.ome.settings import Endpoint, Identity


@pytest.mark.parametrize(
    ("address", "target", "tls"),
    [
        (" 127.0.0.1:7451\r\n", "127.0.0.1:7451", False),
        ("http://LOCALHOST:7451/", "localhost:7451", False),
        ("[::1]:7451", "[::1]:7451", False),
        ("https://localhost:7451", "localhost:7451", True),
        ("https://ome.invalid", "ome.invalid:443", True),
        ("ome.invalid:80", "ome.invalid:80", True),
        ("localhost.invalid:80", "localhost.invalid:80", True),
        ("127.0.0.1.invalid:80", "127.0.0.1.invalid:80", True),
        ("192.0.2.1:80", "192.0.2.1:80", True),
    ],
)
def test_only_loopback_may_go_without_tls(address, target, tls):
    assert Endpoint.resolve(address, env={}) == Endpoint(target, tls)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("http://ome.invalid:80", "TLS is required"),
        ("ome.invalid", "host:port"),
        ("ome.invalid:99999", "host:port"),
        ("user:hunter2@ome.invalid:443", "host:port"),
    ],
)
def test_an_unusable_endpoint_is_refused(address, cause):
    with pytest.raises(ConfigurationError, match=cause) as refused:
        Endpoint.resolve(address, env={})
    assert "hunter2" not in str(refused.value)


def test_there_is_no_default_endpoint():
    assert Endpoint.find(env={"OSYRA_OME_ENDPOINT": " "}) is None


def test_a_region_gives_the_hosted_name_unless_an_endpoint_is_set():
    region = {"OSYRA_REGION": "eu-1"}
    assert Endpoint.find(env=region) == Endpoint("ome.eu-1.osyra.ai:443", tls=True)
    assert (
        Endpoint.find(env={**region, "OSYRA_OME_ENDPOINT": "localhost:1"}).target == "localhost:1"
    )
    with pytest.raises(ConfigurationError, match="OSYRA_REGION"):
        Endpoint.find(env={"OSYRA_REGION": "x.invalid/"})


@pytest.mark.parametrize("name", ["OSYRA_WORKSPACE_ID", "OSYRA_SIGNER_DID", "OSYRA_SIGNER_KEY"])
def test_a_missing_setting_is_named(ome, name):
    with pytest.raises(ConfigurationError, match=name):
        Identity.resolve(env={**ome.env("runtime"), name: ""})
