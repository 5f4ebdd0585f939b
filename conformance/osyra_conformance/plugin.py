"""The pytest entry point. Every pytest run loads it, so it imports the rest only with the flag."""

from argparse import Namespace

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("osyra", "LangGraph saver conformance").addoption
    add("--osyra-conformance", action="store_true", help="Run the conformance checks.")
    add(
        "--osyra-saver",
        action="append",
        metavar="SPEC",
        help="A saver to check: memory, sqlite, sqlite-async, postgres, postgres-async, "
        "module:name or file.py:name. May be repeated. Default: memory and sqlite.",
    )
    add("--osyra-report", metavar="DIR", help="Write report.json, .md and .html into DIR.")
    add(
        "--osyra-profile",
        choices=["quick", "default", "thorough"],
        help="How much to check. quick leaves out the slower checks.",
    )
    add("--osyra-seed", type=int, metavar="N", help="Seed of generated cases. Default: random.")
    add(
        "--osyra-timeout",
        type=float,
        metavar="SECONDS",
        help="How long one call may take before it counts as hung. Default: 15.",
    )
    add("--osyra-benchmark", action="store_true", help="Also time what the adapter adds to a put.")
    for name, default in (("median", 0.25), ("p99", 2)):
        limit = f"The most that the adapter may add at the {name}. Default: {default}."
        add(f"--osyra-budget-{name}", type=float, metavar="MS", help=limit)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest that cannot be imported ends the run before it is configured."""
    if early_config.known_args_namespace.osyra_conformance:
        _prepare_report_folder(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    if not config.getoption("osyra_conformance"):
        for name, value in vars(config.option).items():
            if name.startswith("osyra_") and value not in (None, False):
                raise pytest.UsageError(f"--{name.replace('_', '-')} needs --osyra-conformance")
        return
    from osyra_langgraph import compat
    from osyra_langgraph.errors import ConfigurationError

    _prepare_report_folder(config, config.option)
    try:
        compat.require_supported()  # First, since the checks cannot even be imported without it.
        from osyra_conformance.session import register

        register(config)
    except ConfigurationError as error:
        raise pytest.UsageError(str(error)) from None
    except ModuleNotFoundError as error:
        raise pytest.UsageError(
            f"--osyra-conformance needs {error.name}: install osyra-langgraph's `conformance` extra"
        ) from error


def _prepare_report_folder(config: pytest.Config, option: Namespace) -> None:
    from osyra_langgraph.fidelity.report import remove_report

    if option.osyra_report and not (option.collectonly or option.help):
        folder = config.invocation_params.dir / option.osyra_report
        try:
            folder.mkdir(parents=True, exist_ok=True)
            remove_report(folder)
        except OSError as error:
            raise pytest.UsageError(f"cannot use --osyra-report: {error}") from error
