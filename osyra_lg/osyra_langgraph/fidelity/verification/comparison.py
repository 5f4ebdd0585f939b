"""Compares one thread in OME with what its source should give."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, NamedTuple

from osyra_langgraph.backfill.stores.base import Link, Store, StoredThread
from osyra_langgraph.fidelity import oracle
from osyra_langgraph.fidelity.reconstruction import (
    NOT_BACKFILLED,
    Part,
    RebuiltCheckpoint,
    RebuiltMessage,
    RebuiltThread,
)
from osyra_langgraph.fidelity.verification import wording
from osyra_langgraph.fidelity.verification.expectation import (
    ExpectedCheckpoint,
    expected_checkpoints,
)
from osyra_langgraph.fidelity.verification.results import Apart, Kind, Mismatch, State, ThreadResult
from osyra_langgraph.mapping.checkpoint import Address
from osyra_langgraph.mapping.messages import epoch_ms
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.ome.client import OmeClient
from osyra_langgraph.ome.model import Claim, digest

# A checkpoint dated later than this is not new: its date is wrong.
_CLOCK_SKEW_SECONDS = 300


@dataclass(frozen=True)
class Rules:
    options: MappingOptions
    include_text: bool = False
    # Checkpoints written from this time on, in seconds since 1970, are counted apart.
    started: float = math.inf


def compare_thread(store: Store, client: OmeClient, thread_id: str, rules: Rules) -> ThreadResult:
    # OME is read first, so that whatever it holds is already in the source.
    rebuilt = RebuiltThread.of(client.entries(rules.options.tag(thread_id)))
    with store.thread(thread_id) as stored:
        return _Comparison(thread_id, stored, rebuilt, rules).run()


class _Compared(NamedTuple):
    expected: list[oracle.Expected]
    found: list[RebuiltMessage]
    faults: frozenset[Kind]

    def begins(self, expected: list[oracle.Expected], found: list[RebuiltMessage]) -> bool:
        count = len(self.expected)
        return expected[:count] == self.expected and found[:count] == self.found


class _Comparison:
    def __init__(
        self, thread_id: str, stored: StoredThread, rebuilt: RebuiltThread, rules: Rules
    ) -> None:
        self._stored = stored
        self._rebuilt = rebuilt
        self._rules = rules
        self._words = wording.Wording(rules.include_text)
        self._result = ThreadResult(thread_id)
        self._in_source = {link[:2] for link in stored.links}
        self._pruned = rebuilt.records.keys() - self._in_source
        self._lost_bases = rebuilt.missing_bases - self._in_source
        self._readable: set[Address] = set()
        self._upcoming = rebuilt.checkpoints()
        self._passed_over: dict[Address, RebuiltCheckpoint] = {}
        self._claims_at: dict[Address, list[Claim]] = defaultdict(list)
        for claim in rebuilt.claims.values():
            self._claims_at[_address(claim)].append(claim)
        self._placed: set[tuple[object, ...]] = set()
        self._counted: set[tuple[object, ...]] = set()
        self._reported: set[object] = set()
        self._faults: set[Kind] = set()
        # The latest lists at each depth of subgraphs.
        self._compared: dict[int, _Compared] = {}
        self._link = Link("", "", None)

    def run(self) -> ThreadResult:
        for expected in expected_checkpoints(self._stored, self._rules.options):
            self._link, self._faults = expected.link, set()
            self._result.states[expected.link] = self._checkpoint(expected)
        self._result.apart[Apart.PRUNED] += len(self._pruned)
        for address in self._foreign_roots():
            self._link = Link(*address, None)
            found = "the first checkpoint of another conversation"
            self._report(Kind.EXTRA, None, "no such checkpoint", found, wording.OTHER_STORE)
        for address, claims in self._claims_at.items():
            self._link = Link(*address, None)
            for claim in claims if address not in self._rebuilt.records else ():
                self._extra(claim, "no such checkpoint", wording.NOT_IN_SOURCE)
        self._result.claims = len(self._counted)
        return self._result

    def _foreign_roots(self) -> Iterator[Address]:
        """Whatever was pruned or deleted, no conversation began after the source's own did."""
        oldest = min((link.id for link in self._stored.links if not link.ns), default="")
        for ns, checkpoint_id in sorted(self._pruned):
            record = self._rebuilt.records[ns, checkpoint_id]
            is_live = record["key"] not in self._rebuilt.tombstones
            is_root = not ns and not record["parent_checkpoint_id"]
            if is_live and is_root and oldest and checkpoint_id > oldest:
                yield ns, checkpoint_id

    def _checkpoint(self, expected: ExpectedCheckpoint) -> State:
        result, address = self._result, expected.link[:2]
        found, claims = self._rebuilt_at(address), self._claims_at.pop(address, [])
        written = (epoch_ms(expected.ts) or 0) / 1000
        is_late = self._rules.started <= written < time.time() + _CLOCK_SKEW_SECONDS
        if is_late or (expected.is_cut_off and found):
            result.apart[Apart.LATE if is_late else Apart.PRUNED] += 1
            return State.APART
        if expected.unreadable:
            problem = self._words.error(expected.unreadable)
            self._report(Kind.UNREADABLE, None, "a checkpoint", problem, wording.UNREADABLE)
        elif found is None or found.status == "rolled_back":
            self._missing_checkpoint(expected, found, len(claims))
        else:
            # The lists go first: their faults carry over to later checkpoints, and no others may.
            self._compare_lists(expected.messages, found.messages)
            self._compare_parents(found)
        if not expected.unreadable:
            self._readable.add(address)
            self._count(expected)
            for claim in claims:
                self._check_place(claim, expected)
        result.checkpoints += 1
        result.matching += not self._faults & {Kind.MISSING, Kind.EXTRA, Kind.UNREADABLE}
        result.last_written = max(result.last_written, written)
        return State.DIFFERS if self._faults else State.MATCHES

    def _rebuilt_at(self, address: Address) -> RebuiltCheckpoint | None:
        """Both sides go oldest first, so few checkpoints ever wait for their turn."""
        while address in self._rebuilt.records and address not in self._passed_over:
            checkpoint = next(self._upcoming)
            if checkpoint.link[:2] in self._in_source:
                self._passed_over[checkpoint.link[:2]] = checkpoint
        return self._passed_over.pop(address, None)

    def _count(self, checkpoint: ExpectedCheckpoint) -> None:
        for seq in checkpoint.added:
            message, origin, claims = checkpoint.messages[seq]
            if oracle.identity(claims[0], origin) not in self._counted:
                self._result.apart[Apart.SKIPPED] += len(message.other_blocks)
            self._counted.update(oracle.identity(claim, origin) for claim in claims)

    def _missing_checkpoint(
        self, expected: ExpectedCheckpoint, found: RebuiltCheckpoint | None, claims: int
    ) -> None:
        added = sum(len(expected.messages[seq].claims) for seq in expected.added)
        cause = wording.NOT_DELIVERED if self._rebuilt.records or claims else wording.NO_SUCH_TAG
        self._report(
            Kind.MISSING,
            None,
            f"a checkpoint record; claims added: {added:,}",
            f"no record; claims added: {claims:,}",
            wording.ROLLED_BACK if found else cause,
        )

    def _compare_parents(self, found: RebuiltCheckpoint) -> None:
        ns, _, wanted = self._link
        recorded = found.link.parent_id
        # Pruning may detach a checkpoint from its parent, or attach it to an older one.
        if (wanted or None) != recorded and (ns, recorded) not in self._pruned:
            said = f"parent {wanted or 'none'}", f"parent {recorded or 'none'}"
            self._report(Kind.WRONG_PARENT, None, *said, wording.REPARENTED)

    def _compare_lists(self, expected: list[oracle.Expected], found: list[RebuiltMessage]) -> None:
        """Where both only add to the lists that came before, the verdict on those stands."""
        depth = self._link.ns.count(":")
        last, done = self._compared.pop(depth, None), 0
        if last and last.begins(expected, found):
            done = len(last.expected)
            self._faults |= last.faults
        self._compare_from(done, expected, found)
        if len(expected) == len(found):
            self._compared[depth] = _Compared(expected, found, frozenset(self._faults))

    def _compare_from(
        self, start: int, expected: list[oracle.Expected], found: list[RebuiltMessage]
    ) -> None:
        for seq, wanted, held in _aligned(expected[start:], found[start:], start):
            parts = (held.own, *held.calls) if held else ()
            for claim, part in zip_longest(wanted.claims if wanted else (), parts):
                # Nothing is known of an unresolved message, not even that it has no calls.
                if part is None and held and held.own.gap == NOT_BACKFILLED:
                    part = held.own
                if wanted is None or claim is None:
                    self._unexpected(seq, part)
                elif part is None or part.claim is None:
                    self._absent(seq, claim, wanted.origin, part)
                elif self._says_the_same(claim, wanted, _as_expected(part.claim)):
                    self._check_not_merged(seq, claim, wanted.origin, part.claim)
                elif self._differs(seq, claim, part.claim, expected) is Kind.REORDERED:
                    break
            else:
                if wanted and held:
                    self._compare_blocks(seq, wanted, held)

    def _unexpected(self, seq: int, part: Part) -> None:
        if part.claim:
            self._extra(part.claim, "no claim", wording.OTHER_CHANNEL, seq)
        elif part.gap != "erased":
            found = f"a gap: {part.gap}"
            self._report(Kind.EXTRA, seq, "no claim", found, wording.OTHER_CHANNEL, part.key)

    def _absent(
        self, seq: int, claim: oracle.Claim, origin: oracle.Origin, part: Part | None
    ) -> None:
        identity = oracle.identity(claim, origin)
        if part and (apart := self._excuse(claim, part)):
            self._result.apart[apart] += (apart, part.key) not in self._reported
            self._reported.add((apart, part.key))
            return
        if part is None:
            is_call = claim.tool_call_index is not None
            cause = wording.CALL_NOT_EXPANDED if is_call else wording.OTHER_CHANNEL
        else:
            causes = {"rolled back": wording.ROLLED_BACK, "oversized": wording.OTHER_LIMIT}
            if self._lost_bases:
                causes[NOT_BACKFILLED] = wording.PRUNED_FIRST
            cause = causes.get(part.gap or "", wording.NOT_DELIVERED)
        found = f"no claim ({part.gap})" if part else "no claim"
        self._report(Kind.MISSING, seq, self._words.claim(claim), found, cause, identity)

    def _excuse(self, claim: oracle.Claim, part: Part) -> Apart | None:
        if part.gap == "erased":
            return Apart.ERASED
        if part.skipped and oracle.is_skipped(claim, self._rules.options.max_message_len):
            is_ours = part.skipped["digest"] == digest(claim.body.encode()).hex()
            return Apart.SKIPPED if is_ours or claim.role == oracle.NO_ROLE else None
        return None

    def _differs(
        self, seq: int, claim: oracle.Claim, held: Claim, whole_list: Sequence[oracle.Expected]
    ) -> Kind:
        found, kind, cause = _as_expected(held), Kind.ALTERED, wording.CHANGED
        if (kind, held["key"]) not in self._reported and _holds(whole_list, found):
            kind, cause = Kind.REORDERED, wording.REORDERED
        said = self._words.claim(claim, found), self._words.claim(found, claim, is_found=True)
        self._report(kind, seq, *said, cause, held["key"])
        return kind

    def _check_not_merged(
        self, seq: int, claim: oracle.Claim, origin: oracle.Origin, held: Claim
    ) -> None:
        """Each message without an id has claims of its own, however often its text recurs."""
        if claim.external_id or _place(held) == (origin[:2], origin.message_seq):
            return
        if self._knows_past(origin) and _address(held) in self._in_source:
            found = f"only the equal claim of checkpoint {_address(held)[1]}"
            about = oracle.identity(claim, origin)
            self._report(Kind.MISSING, seq, self._words.claim(claim), found, wording.MERGED, about)

    def _says_the_same(
        self, claim: oracle.Claim, wanted: oracle.Expected, found: oracle.Claim
    ) -> bool:
        if claim == found:
            return True
        # A result may have been named after a call that has since been trimmed and pruned.
        is_unnamed = wanted.message.is_result and not wanted.message.name
        if is_unnamed and not self._knows_past(wanted.origin):
            role = claim.role if found.role.startswith(f"{wanted.message.role}:") else found.role
            found = found._replace(role=role)
        # The status is no part of a claim's identity, so the first one stays.
        return claim == found._replace(status=claim.status)

    def _knows_past(self, origin: oracle.Origin) -> bool:
        """Whether the source still has what OME's record of this checkpoint builds on."""
        record = self._rebuilt.records.get(origin[:2])
        return not record or not record["base"] or tuple(record["base"]) in self._readable

    def _compare_blocks(self, seq: int, wanted: oracle.Expected, held: RebuiltMessage) -> None:
        counts = len(wanted.message.other_blocks), len(held.skipped_blocks)
        # A tombstoned record has lost its gaps.
        if counts[0] != counts[1] and held.own.claim and not self._rebuilt.tombstones:
            said = (f"gaps for skipped blocks: {count}" for count in counts)
            kind = Kind.MISSING if counts[0] > counts[1] else Kind.EXTRA
            self._report(kind, seq, next(said), next(said), wording.UNMARKED_SKIP, wanted.origin)

    def _check_place(self, held: Claim, checkpoint: ExpectedCheckpoint) -> None:
        """A claim must be true of the checkpoint and the position that it names."""
        found, seq = _as_expected(held), held["metadata"].get("message_seq")
        in_range = type(seq) is int and 0 <= seq < len(checkpoint.messages)
        there = [checkpoint.messages[seq]] if in_range and seq is not None else []
        claims = (c for each in there for c in each.claims if self._says_the_same(c, each, found))
        claim = next(claims, None)
        if claim is None:
            self._misplaced(held, found, checkpoint)
            return
        identity = oracle.identity(claim, oracle.Origin(*checkpoint.link, seq or 0))
        if identity in self._placed or not (claim.external_id or seq in checkpoint.added):
            self._extra(held, "one claim for the message", wording.DOUBLED)
        self._placed.add(identity)
        wanted = self._provenance(held) | {"status": claim.status}
        metadata: dict[str, Any] = dict(held["metadata"])
        for name, value in wanted.items():
            if metadata.get(name) != value:
                said = f"{name} {value}", f"{name} {metadata.get(name)}"
                self._report(Kind.ALTERED, seq, *said, wording.MISPLACED, held["key"])

    def _provenance(self, held: Claim) -> dict[str, str | None]:
        parent_id = held["metadata"].get("parent_checkpoint_id")
        was_pruned = (self._link.ns, parent_id) in self._pruned
        return {
            "source": "langgraph",
            "deployment_id": self._rules.options.deployment_id,
            "thread_id": self._result.thread_id,
            "parent_checkpoint_id": parent_id if was_pruned else self._link.parent_id or None,
        }

    def _misplaced(self, held: Claim, found: oracle.Claim, checkpoint: ExpectedCheckpoint) -> None:
        if (Kind.ALTERED, held["key"]) in self._reported:
            return
        if places := _holds(checkpoint.messages, found):
            claimed = held["metadata"].get("message_seq")
            described = self._words.claim(found)
            said = f"message_seq {places[0]}: {described}", f"message_seq {claimed}: {described}"
            self._report(Kind.REORDERED, places[0], *said, wording.MISPLACED, held["key"])
        else:
            self._extra(held, "no claim", wording.NOT_IN_SOURCE)

    def _extra(self, held: Claim, expected: str, cause: str, seq: int | None = None) -> None:
        seq = held["metadata"].get("message_seq") if seq is None else seq
        found = self._words.claim(_as_expected(held))
        self._report(Kind.EXTRA, seq, expected, found, cause, held["key"])

    def _report(
        self, kind: Kind, seq: int | None, expected: str, found: str, cause: str, about: Any = None
    ) -> None:
        """A fault `about` one claim counts at every checkpoint that has it, but is told once."""
        self._faults.add(kind)
        if about is None or (kind, about) not in self._reported:
            self._reported.add((kind, about))
            place = self._result.thread_id, self._link.ns, self._link.id, seq
            self._result.mismatches.append(Mismatch(kind, *place, expected, found, cause))


def _aligned(
    expected: Sequence[oracle.Expected], found: Sequence[RebuiltMessage], first_seq: int
) -> Iterator[tuple[int, oracle.Expected | None, RebuiltMessage | None]]:
    """Pairs the two lists, so that one absent message does not put all later ones in the wrong."""
    runs = [(0, len(expected), 0, len(found))]
    if len(expected) != len(found):
        left = [(each.claims[0].external_id, each.claims[0].body) for each in expected]
        right = [(m.own.label("external_id"), m.own.claim and m.own.claim["body"]) for m in found]
        runs = [opcode[1:] for opcode in SequenceMatcher(None, left, right).get_opcodes()]
    for start, stop, found_start, found_stop in runs:
        pairs = zip_longest(expected[start:stop], found[found_start:found_stop])
        for seq, (wanted, held) in enumerate(pairs, first_seq + start):
            yield seq, wanted, held


def _holds(messages: Sequence[oracle.Expected], claim: oracle.Claim) -> list[int]:
    return [seq for seq, message in enumerate(messages) if claim in message.claims]


def _address(claim: Claim) -> Address:
    metadata = claim["metadata"]
    return str(metadata.get("checkpoint_ns", "")), str(metadata.get("checkpoint_id", ""))


def _place(claim: Claim) -> tuple[Address, int | None]:
    return _address(claim), claim["metadata"].get("message_seq")


def _as_expected(claim: Claim) -> oracle.Claim:
    metadata = claim["metadata"]
    return oracle.Claim(
        claim["type"],
        claim.get("external_id"),
        str(metadata.get("role", "")),
        claim["body"],
        metadata.get("tool_call_id"),
        metadata.get("tool_call_index"),
        metadata.get("status"),
    )
