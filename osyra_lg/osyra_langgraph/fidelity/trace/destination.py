"""Where the standard variables say that traces go. There is no default endpoint."""

import os
import re

from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.ome.settings import setting

GRPC, HTTP = "grpc", "http/protobuf"


def endpoint() -> str:
    return _setting("ENDPOINT")


def protocol() -> str:
    """Unless it is named: gRPC on its own port or without a scheme, otherwise HTTP."""
    looks_like_grpc = "://" not in endpoint() or re.search(r":4317/?$", endpoint())
    named = _setting("PROTOCOL").lower() or (GRPC if looks_like_grpc else HTTP)
    if named not in (GRPC, HTTP):
        raise ConfigurationError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be {GRPC} or {HTTP}.")
    return named


def _setting(name: str) -> str:
    specific = setting(os.environ, f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return specific or setting(os.environ, f"OTEL_EXPORTER_OTLP_{name}")
