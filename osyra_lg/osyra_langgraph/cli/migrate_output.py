"""What `osyra migrate langgraph` prints."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from osyra_langgraph.backfill.bundling import DraftedThread
from osyra_langgraph.backfill.migration import WASTEFUL_FIELD_BYTES, Destination, Migration
from osyra_langgraph.backfill.output import SKIPPED
from osyra_langgraph.cli.output import counted, say, say_fields, say_json, warn
from osyra_langgraph.mapping.state import MAX_FIELD_BYTES_IN_CLAIM


@dataclass
class Printer:
    migration: Migration
    # None in a dry run.
    destination: Destination | None
    as_json: bool

    def header(self, workspace: str | None) -> None:
        if self.as_json:
            return
        job, store, count = self.migration.job, self.migration.store, len(self.migration.thread_ids)
        fields: dict[str, object] = {
            "Workspace": workspace or "(not set)",
            "Signer DID": os.environ.get("OSYRA_SIGNER_DID") or "(not set)",
            "Source saver": f"{store.kind} ({store.location})",
            "Deployment ID": job.options.deployment_id,
            "Threads found": count,
            "Batch size": str(job.batch_size),
        }
        if self.destination:
            fields["Bundles planned"] = f"{count:,} or more (one a thread, more for long threads)"
            fields["Output dir"] = self.destination.folder
        say("osyra-migrate langgraph" + ("" if self.destination else " (dry run)"))
        say_fields(fields)
        say()

    def follow(self, done: Iterable[tuple[DraftedThread, list[str]]]) -> None:
        total = len(self.migration.thread_ids)
        has_bar = sys.stdout.isatty() and not self.as_json
        if has_bar:
            from rich.progress import track

            done = track(done, "Threads", total=total)
        for number, (thread, cids) in enumerate(done, 1):
            if self.as_json:
                outcome = {
                    "bundle_cids": cids,
                    "skipped": len(thread.skipped),
                    "error": thread.error,
                }
                say_json({"thread_id": thread.thread_id, **_figures(thread.counts), **outcome})
            elif not has_bar:
                say(f"[{number:0{len(str(total))}}/{total}] {_line(thread, cids)}")
            if thread.error:
                warn(f"Error: thread {thread.thread_id} failed: {thread.error}")
            sys.stdout.flush()

    def conclude(self) -> bool:
        """Print the summary and what to do next. False if the run fell short."""
        totals, options = self.migration.totals, self.migration.job.options
        if self.as_json:
            extras = {
                "threads": len(self.migration.thread_ids),
                "failed_threads": totals.failed_threads,
                "skipped": totals.skipped,
                "custom_fields": totals.field_sizes,
            }
            say_json({"summary": _figures(totals.counts) | extras})
        else:
            say()
            say("Summary:")
            say_fields(self._summary(), indent="  ")
        self._warn_of_fields()
        self._say_how_to_import()
        wrong_key = options.messages_key != "messages" and not (
            options.messages_key in totals.message_channels or not totals.counts["checkpoints"]
        )
        if wrong_key:
            warn(f"Error: no checkpoint has the state key {options.messages_key!r}.")
        return not (totals.failed_threads or totals.import_error or wrong_key)

    def _summary(self) -> dict[str, object]:
        totals, destination = self.migration.totals, self.destination
        figures = _figures(totals.counts)
        calls, results = figures["tool_calls"], figures["tool_results"]
        fields: dict[str, object] = {
            "Total checkpoints": figures["checkpoints"],
            "Total messages": figures["messages"],
            "Tool calls": calls,
            "Total observation claims": figures["observation_claims"],
            "Total fact claims": f"{calls + results:,} ({counted(calls, 'tool call')}"
            f" + {counted(results, 'tool result')})",
            "Total claims": figures["claims"],
            "Total bundles" if destination else "Bundles planned": figures["bundles"],
        }
        if self.migration.job.options.include_custom_state:
            fields["Custom fields"] = ", ".join(sorted(totals.field_sizes)) or "none"
        if totals.counts["reducer_assumed"]:
            fields["Delta channels"] = (
                f"LangGraph's own reducer was assumed in "
                f"{counted(totals.counts['reducer_assumed'], 'thread')}; --reducer names another"
            )
        if totals.skipped:
            reasons = ", ".join(f"{count:,} {why}" for why, count in totals.skipped.most_common())
            listed = f"; listed in {destination.folder / SKIPPED}" if destination else ""
            fields["Skipped"] = f"{totals.skipped.total():,} ({reasons}){listed}"
        if destination and destination.endpoint:
            counts = totals.counts
            barred = f", {counts['barred']:,} barred by an erasure" if counts["barred"] else ""
            fields["Imported"] = (
                f"{counts['created']:,} new, {counts['duplicates']:,} already in OME{barred}"
            )
        if totals.failed_threads:
            fields["Failed threads"] = totals.failed_threads
        return fields

    def _warn_of_fields(self) -> None:
        totals = self.migration.totals
        for name, size in sorted(totals.field_sizes.items()):
            if size >= WASTEFUL_FIELD_BYTES:
                cost = (
                    "every claim repeats it"
                    if size <= MAX_FIELD_BYTES_IN_CLAIM
                    else "each change sends all of it, and claims name it only by its digest"
                )
                warn(
                    f"WARN: custom-state field {name!r} is {size / 1024:,.0f} KB per checkpoint; "
                    f"{cost}. --no-include-custom-state leaves such fields out."
                )
        for name in sorted(totals.fields_with_messages):
            warn(
                f"WARN: field {name!r} holds messages. --messages-key makes claims of them; "
                "roll back whatever was imported without it first."
            )

    def _say_how_to_import(self) -> None:
        destination, totals = self.destination, self.migration.totals
        if not destination or not totals.counts["bundles"]:
            return
        if destination.endpoint and not totals.import_error:
            return
        tell = warn if self.as_json else say
        tell("")
        if totals.import_error:
            warn(f"Error: not every bundle was imported. {totals.import_error}")
        else:
            tell("The bundles were not imported: --no-import was given, or no endpoint is set.")
        tell("To import them, set OSYRA_OME_ENDPOINT and run:")
        tell(f"  osyra ome import-bundle {shlex.quote(str(destination.folder.absolute()))}")


def _figures(counts: Counter[str]) -> dict[str, int]:
    """A tool result is a message that gives a fact; a tool call is a fact but no message."""
    messages = counts["observations"] + counts["tool_results"]
    return {
        "checkpoints": counts["checkpoints"],
        "messages": messages,
        "tool_calls": counts["tool_calls"],
        "tool_results": counts["tool_results"],
        "observation_claims": counts["observations"],
        "claims": messages + counts["tool_calls"],
        "bundles": counts["bundles"],
    }


def _line(thread: DraftedThread, cids: list[str]) -> str:
    if thread.error:
        return f"Thread {thread.thread_id} ... FAILED"
    figures = _figures(thread.counts)
    found = (
        f"{counted(figures['messages'], 'message')}, {counted(figures['tool_calls'], 'tool call')}"
    )
    skipped = f", {len(thread.skipped):,} skipped" if thread.skipped else ""
    bundles = f" ... bundle CID: {', '.join(cids)}" if cids else ""
    return f"Thread {thread.thread_id} ... {found}{skipped}{bundles}"
