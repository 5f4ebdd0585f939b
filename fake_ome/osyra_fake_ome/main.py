"""The `osyra-fake-ome` command."""

import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from osyra_fake_ome import control
from osyra_fake_ome.server import FakeOme
from osyra_langgraph.errors import ConfigurationError, OsyraError

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.command()
def serve(
    data: Annotated[Path, typer.Option(metavar="DIR", help="Folder for data, keys and env files.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 7451,
    workspace: Annotated[str | None, typer.Option(help="[default: ws_abc123]")] = None,
    tls_cert: Annotated[Path | None, typer.Option(exists=True, help="PEM certificate.")] = None,
    tls_key: Annotated[Path | None, typer.Option(exists=True, help="Its PEM key.")] = None,
    tell: Annotated[
        str | None,
        typer.Option(metavar="ORDER", help=f"Tell the fake that runs in DIR: {control.ORDERS}."),
    ] = None,
) -> None:
    """Serve a fake OSYRA Memory on loopback."""
    if tell:
        return control.tell(data, tell)
    if bool(tls_cert) != bool(tls_key):
        raise ConfigurationError("--tls-cert and --tls-key go together.")
    stopped = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stopped.set())
    ome = FakeOme(data, port, workspace, (tls_cert, tls_key) if tls_cert and tls_key else None)
    control.listen(ome)
    with ome:
        print(f"Fake OME for {ome.workspace_id} is ready on {ome.endpoint}.")
        print(f"Load {ome.data}/runtime.env or {ome.data}/migration.env to use it.", flush=True)
        stopped.wait()
    return None


def main() -> None:
    try:
        app()
    except (OsyraError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(2 if isinstance(error, ConfigurationError) else 1) from None
