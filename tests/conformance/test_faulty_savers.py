import pytest

from osyra_langgraph.fidelity.report import Status
from savers.faulty import all_faults
from savers.tables import TableSaver

FAULTS = all_faults()
HANGING = {"WaitsForItsOwnLoop"}
# Not faults of one twin: they lie in what both share, or in the async methods already.
SHARED = ("get_next_version", "__len__", "__init__", "get_delta_channel_history")


def cases(savers):
    return [
        pytest.param(saver, check_id, id=f"{saver.__name__}-{check_id}")
        for saver in savers
        for check_id in FAULTS[saver]
    ]


def has_sync_fault_only(saver):
    overridden = vars(saver)
    is_async = any(name in overridden for name in ("aput", "aput_writes", "aget_tuple", "alist"))
    shared = any(name in overridden for name in SHARED)
    return issubclass(saver, TableSaver) and not is_async and not shared


def in_async_twins_only(faulty):
    class SoundWhenSync(TableSaver):
        def __init__(self, storage, *, serde=None):
            super().__init__(storage, serde=serde)
            self.faulty = faulty(storage, serde=serde)
            self.offload = self.faulty.offload

    return SoundWhenSync


@pytest.mark.parametrize(("saver", "check_id"), cases(FAULTS))
def test_a_fault_is_caught_and_explained(runner_for, checks, saver, check_id):
    limit = {"call_seconds": 2} if saver.__name__ in HANGING else {}
    result = runner_for(saver, **limit).run(checks[check_id])
    assert result.status is Status.FAILED, result.reason
    finding = result.findings[0]
    assert not finding.summary.startswith(("the check raised", "the factory")), finding
    assert finding.expected != finding.actual
    assert finding.impact and finding.cause and check_id in finding.rerun


@pytest.mark.parametrize(("saver", "check_id"), cases(filter(has_sync_fault_only, FAULTS)))
def test_a_fault_in_the_async_twins_alone_is_caught(runner_for, checks, saver, check_id):
    result = runner_for(in_async_twins_only(saver)).run(checks[check_id])
    assert result.status is Status.FAILED, result.reason
    assert not result.findings[0].summary.startswith(("the check raised", "the factory"))


def test_every_saver_check_is_proved_by_a_fault(checks):
    proved = {check_id for check_ids in FAULTS.values() for check_id in check_ids}
    suites = {check_id.partition(".")[0] for check_id in proved} - {"upstream"}
    assert {check_id for check_id in checks if check_id.partition(".")[0] in suites} <= proved
