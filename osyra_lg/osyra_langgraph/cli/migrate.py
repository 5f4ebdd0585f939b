"""`osyra migrate langgraph`."""

from pathlib import Path
from typing import Annotated

import typer

from osyra_langgraph.cli import options as shared
from osyra_langgraph.cli.output import warn
from osyra_langgraph.mapping.options import DEFAULT_TAG_FORMAT, MappingOptions
from osyra_langgraph.ome.model import MAX_BODY_BYTES


def migrate(
    deployment_id: shared.DeploymentId,
    url: shared.SourceUrl = None,
    source_type: shared.SourceType = "auto",
    schema: shared.SourceSchema = None,
    saver: shared.SourceSaver = None,
    threads: shared.Threads = None,
    all_threads: shared.AllThreads = False,
    include_custom_state: Annotated[
        bool, typer.Option(help="Carry the other state fields along with the messages.")
    ] = True,
    max_message_len: shared.MaxMessageLen = MAX_BODY_BYTES,
    tag_format: shared.TagFormat = DEFAULT_TAG_FORMAT,
    messages_key: shared.MessagesKey = "messages",
    reducers: shared.Reducers = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Most claims in a bundle.")] = 1000,
    output_dir: Annotated[Path, typer.Option(file_okay=False, help="For the bundles.")] = Path(
        "langgraph-bundles"
    ),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and write nothing.")] = False,
    no_import: Annotated[bool, typer.Option("--no-import", help="Only write bundles.")] = False,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Local processes.  [default: one a core, up to 8]")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")
    ] = None,
    workspace: shared.Workspace = None,
    as_json: shared.AsJson = False,
) -> None:
    """Back-fill a checkpoint store into OME, through signed bundles. Safe to run again."""
    from osyra_langgraph.backfill.executors import Job, collect_garbage_rarely
    from osyra_langgraph.backfill.migration import Destination, Migration
    from osyra_langgraph.backfill.source import Source, choose_threads
    from osyra_langgraph.cli.migrate_output import Printer
    from osyra_langgraph.ome.settings import Endpoint, Identity

    collect_garbage_rarely()
    options = MappingOptions(
        deployment_id,
        tag_format,
        include_custom_state,
        max_message_len,
        messages_key,
        shared.load_reducers(reducers),
    )
    job = Job(Source.parse(url, source_type, schema, saver), options, batch_size)
    named = shared.named_threads(threads, all_threads)
    with job.open_store() as store:
        migration = Migration(job, store, choose_threads(store, named), warn, workers, scheduler)
        destination = None
        if not dry_run:
            endpoint = None if no_import else Endpoint.find()
            destination = Destination(
                output_dir.expanduser(), Identity.resolve(workspace), endpoint
            )
        printer = Printer(migration, destination, as_json)
        printer.header(workspace)
        printer.follow(migration.run(destination) if destination else migration.dry_run())
    raise typer.Exit(0 if printer.conclude() else 1)
