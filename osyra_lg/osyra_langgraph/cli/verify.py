"""`osyra verify langgraph`."""

import random
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from osyra_langgraph.cli import options
from osyra_langgraph.cli.output import say, say_fields, say_json
from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.mapping.options import DEFAULT_TAG_FORMAT, MappingOptions
from osyra_langgraph.ome.model import MAX_BODY_BYTES

if TYPE_CHECKING:
    from osyra_langgraph.backfill.source import Source
    from osyra_langgraph.fidelity.verification.comparison import Rules
    from osyra_langgraph.fidelity.verification.outcome import Outcome
    from osyra_langgraph.fidelity.verification.results import ThreadResult
    from osyra_langgraph.ome.client import OmeClient

Seed = Annotated[int | None, typer.Option("--seed", help="Picks the sample. Default: random.")]
CanarySteps = Annotated[
    int | None,
    typer.Option("--canary", min=1, metavar="N", help="Run N steps through the adapter."),
]
CanaryEnv = Annotated[
    Path | None,
    typer.Option("--canary-env", metavar="FILE", help="NAME=value lines for the runtime signer."),
]
ReportFolder = Annotated[
    Path | None,
    typer.Option("--report", metavar="DIR", help="Write report.html, .md and .json into DIR."),
]
IncludeText = Annotated[
    bool, typer.Option("--include-text", help="Quote conversation text in mismatches.")
]


def langgraph(
    deployment_id: options.DeploymentId,
    url: options.SourceUrl = None,
    kind: options.SourceType = "auto",
    schema: options.SourceSchema = None,
    saver: options.SourceSaver = None,
    threads: options.Threads = None,
    all_threads: options.AllThreads = False,
    seed: Seed = None,
    canary: CanarySteps = None,
    canary_env: CanaryEnv = None,
    report: ReportFolder = None,
    include_text: IncludeText = False,
    tag_format: options.TagFormat = DEFAULT_TAG_FORMAT,
    messages_key: options.MessagesKey = "messages",
    max_message_len: options.MaxMessageLen = MAX_BODY_BYTES,
    reducers: options.Reducers = None,
    workspace: options.Workspace = None,
    as_json: options.AsJson = False,
) -> None:
    """Check that OME holds what the checkpoint store does, and that new turns arrive in time."""
    started = time.time()
    from osyra_langgraph.backfill.source import Source
    from osyra_langgraph.fidelity.verification.canary import canary_environment, run_canary
    from osyra_langgraph.fidelity.verification.comparison import Rules
    from osyra_langgraph.fidelity.verification.outcome import Outcome
    from osyra_langgraph.ome.client import OmeClient

    report = report and _report_folder(report)
    if bool(canary) != bool(canary_env):
        raise ConfigurationError("--canary N and --canary-env FILE go together; give both.")
    named = options.named_threads(threads, all_threads)
    loaded = options.load_reducers(reducers)
    mapping = MappingOptions(deployment_id, tag_format, True, max_message_len, messages_key, loaded)
    has_history = saver or named or all_threads or (kind != "memory" and (url or kind != "auto"))
    source = Source.parse(url, kind, schema, saver) if has_history or not canary else None
    with OmeClient.from_env(workspace) as client:
        runtime_env = canary_env and canary_environment(canary_env, client.identity.workspace_id)
        outcome = Outcome(_facts(client, mapping))
        if source:
            seed = random.randrange(10**6) if seed is None else seed
            rules = Rules(mapping, include_text, started)
            _history(
                outcome, source, (named, None if all_threads else seed), client, rules, as_json
            )
        if canary and runtime_env:
            outcome.canary = run_canary(client, runtime_env, mapping, canary)
    _finish(outcome, report, as_json)


def _report_folder(report: Path) -> Path:
    """Before the work, so that a long run cannot end with nowhere to write."""
    from osyra_langgraph.fidelity.report import remove_report
    from osyra_langgraph.files import private_folder

    try:
        remove_report(report.expanduser())
        return private_folder(report.expanduser())
    except OSError as error:
        raise ConfigurationError(f"Cannot make --report {report}: {error.strerror}.") from None


def _facts(client: "OmeClient", mapping: MappingOptions) -> dict[str, str]:
    return {
        "Workspace": client.identity.workspace_id,
        "OME endpoint": client.endpoint.target,
        "Deployment ID": mapping.deployment_id,
        "Tag format": mapping.tag_format,
    }


def _history(
    outcome: "Outcome",
    source: "Source",
    chosen: tuple[list[str] | None, int | None],
    client: "OmeClient",
    rules: "Rules",
    as_json: bool,
) -> None:
    from osyra_langgraph.backfill.stores.langgraph_codec import LangGraphCodec
    from osyra_langgraph.fidelity.verification.history import History, choose_sample, verify_thread

    with source.open(lambda: LangGraphCodec(rules.options.messages_key)) as store:
        outcome.sample, outcome.history = choose_sample(store, *chosen), History()
        if not as_json:
            say_fields({**outcome.facts, "Source": store.location, "Threads": outcome.sample})
            say()
        count = len(outcome.sample.thread_ids)
        for number, thread_id in enumerate(outcome.sample.thread_ids, 1):
            result = verify_thread(store, client, thread_id, rules)
            outcome.history.add(result)
            if as_json:
                _print_thread_as_json(result)
            else:
                _print_thread(f"[{number:0{len(str(count))}}/{count}]", result)


def _print_thread_as_json(result: "ThreadResult") -> None:
    for mismatch in result.mismatches:
        say_json({"event": "mismatch", **asdict(mismatch)})
    counts = {name: getattr(result, name) for name in ("checkpoints", "matching", "claims")}
    mismatches = len(result.mismatches)
    say_json({"event": "thread", "thread_id": result.thread_id, **counts, "mismatches": mismatches})


def _print_thread(progress: str, result: "ThreadResult") -> None:
    from osyra_langgraph.fidelity.verification.history import worst

    say(
        f"{progress} Thread {result.thread_id} ... {result.matching:,} of {result.checkpoints:,} "
        f"checkpoints with an exact claim count ... {'DIFFERS' if result.mismatches else 'ok'}"
    )
    shown = worst(result.mismatches)
    for each in shown:
        say(f"  {each.kind}: {each.where}")
        said = {"Expected": each.expected, "Found": each.found, "Likely cause": each.likely_cause}
        say_fields({**said}, indent="    ")
    if left_out := len(result.mismatches) - len(shown):
        say(f"  and {left_out:,} more; --json gives all")


def _finish(outcome: "Outcome", report: Path | None, as_json: bool) -> None:
    from osyra_langgraph.fidelity.report import write_report

    findings = outcome.report()
    if report:
        write_report(findings, report)
    if as_json:
        say_json({"event": "summary", **outcome.as_json()})
    else:
        fields: dict[str, object] = {
            each.id: f"{each.status.label}. {each.reason}" for each in outcome.criteria()
        }
        if outcome.history and outcome.history.apart:
            apart = outcome.history.apart.items()
            fields["Counted apart"] = "; ".join(f"{kind}: {count:,}" for kind, count in apart)
        if outcome.canary:
            fields["Canary thread"] = outcome.canary.thread_id
        if report:
            fields["Report"] = report / "report.html"
        say()
        say_fields(fields | {"Verdict": findings.headline})
    if not outcome.passed:
        raise typer.Exit(1)
