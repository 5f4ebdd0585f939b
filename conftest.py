import pytest

from osyra_conformance.postgres import fresh_database, postgres_server

pytest_plugins = ["pytester"]


@pytest.fixture(scope="session")
def postgres_server_url():
    with postgres_server() as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server_url):
    """The URL of a new, empty database on a real PostgreSQL server."""
    with fresh_database(postgres_server_url) as url:
        yield url
