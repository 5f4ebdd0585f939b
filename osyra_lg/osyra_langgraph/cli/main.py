"""The command tree, and how errors become exit statuses."""

import typer

from osyra_langgraph.cli.output import warn
from osyra_langgraph.errors import ConfigurationError, OsyraError

app = typer.Typer(
    help="Move LangGraph conversations into OSYRA Memory, and check that they arrived.",
    no_args_is_help=True,
    add_completion=False,
    # Rich would double the start-up time, and its tracebacks can show passwords.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _group(name: str, summary: str) -> typer.Typer:
    group = typer.Typer(help=summary, no_args_is_help=True)
    app.add_typer(group, name=name)
    return group


def main() -> None:
    try:
        app()
    except (OsyraError, OSError) as error:
        warn(f"Error: {error}")
        raise SystemExit(2 if isinstance(error, ConfigurationError) else 1) from None
