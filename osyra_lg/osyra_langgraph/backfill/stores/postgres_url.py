"""Reads a PostgreSQL address as frameworks write it. No error here quotes its password."""

import re
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from osyra_langgraph.errors import SourceError

# As Prisma and JDBC name it.
_SCHEMA_PARAMETERS = ("schema", "currentSchema")
# Left to the system, a server that vanished is noticed only after two hours.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
_MALFORMED = (
    "The PostgreSQL address is malformed; in a URL, percent-encode any @ / ? & % or space in the "
    "password."
)


def connection_settings(address: str) -> tuple[dict[str, Any], str | None]:
    """Arguments for `psycopg.connect`, and the schema if the address names one."""
    address, is_url = re.subn(r"^postgres(ql)?(\+\w+)?://", "postgresql://", address)
    parameters: dict[str, str] = {}
    if is_url and (query := re.search(r"\?([^@]*)$", address)):
        # libpq refuses the second `=` of `options=-csearch_path=app`, which others accept.
        pairs = (pair.partition("=") for pair in query[1].split("&") if pair)
        parameters = {unquote(name): unquote(value) for name, _, value in pairs}
        address = address[: query.start()]
    schemas = [parameters.pop(name) for name in _SCHEMA_PARAMETERS if name in parameters]
    if parameters.get("ssl") == "true":  # From JDBC; libpq takes it so too.
        del parameters["ssl"]
        parameters.setdefault("sslmode", "require")
    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    if unknown := parameters.keys() - known:
        if "password" in parameters:  # The name may be the rest of it.
            raise SourceError(f"{_MALFORMED} Or it has a parameter that libpq lacks.")
        raise SourceError(f"The PostgreSQL URL has a parameter that libpq lacks: {min(unknown)}.")
    try:
        settings = conninfo_to_dict(address) | parameters
    except (psycopg.Error, UnicodeError):
        raise SourceError(_MALFORMED) from None
    # Part of a password that was not encoded ends up in one of these, which errors would show.
    host, port, dbname = (str(settings.get(name, "")) for name in ("host", "port", "dbname"))
    if "@" in host + dbname or not re.fullmatch(r"[\d,]*", port):
        raise SourceError(_MALFORMED)
    return {**_DEFAULTS, **settings, "client_encoding": "utf8"}, next(iter(schemas), None)
