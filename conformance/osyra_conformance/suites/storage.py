"""The same data through another saver object. The factory must take `storage`."""

from osyra_conformance import graphs
from osyra_conformance.checks import Suite
from osyra_conformance.driver import config
from osyra_conformance.ledger import Ledger
from osyra_conformance.problems import expect
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("storage", capability="reopening", position=110)


@suite.check(
    impact="A restart loses checkpoints, interrupts or finished tasks, or undoes a deletion.",
    cause="Something lives only in the saver object: writes, an index, a counter, or an "
    "uncommitted transaction.",
    needs=[Feature.COMMITTED_WRITES],
)
def reopen(trial: Trial) -> None:
    """After the saver is closed and opened again, everything is there and threads go on."""
    ledger = Ledger(trial.driver)
    first, *_, last = ledger.fill(trial.thread())
    ledger.driver = trial.reopen()
    ledger.verify()
    ledger.put(first)
    ledger.driver = trial.reopen()
    ledger.write(ledger.put(last), ("text", "after the restart"))
    ledger.write(last, ("text", "after the restart"), task=3)
    ledger.write(last, ("text", "a retry"), task=1)
    ledger.driver = trial.reopen()
    ledger.verify()
    if trial.can_delete:
        ledger.delete_thread(first.key.thread)
        ledger.driver = trial.reopen()
        ledger.verify()


@suite.check(
    impact="An approval that waits across a deployment is lost, or repeats finished work.",
    cause="Pending writes are kept in process memory.",
    needs=[Feature.INTERRUPT, Feature.COMMITTED_WRITES],
)
def resume_after_restart(trial: Trial) -> None:
    """An interrupted graph resumes on a new saver without running finished tasks again."""
    from langgraph.types import Command

    ran: list[str] = []
    thread = config(trial.thread(), None)
    trial.driver.run(graphs.approval(ran).compile(trial.saver), "invoke", {"log": []}, thread)
    for answer in ("yes", "sure"):
        graph = graphs.approval(ran).compile(trial.reopen().saver)
        result = trial.driver.run(graph, "invoke", Command(resume=answer), thread)
    expect("the resumed run's log", sorted(result["log"]), ["done", "work", "yes/sure"])
    expect("how often the finished task ran", ran.count("work"), 1)


@suite.check(
    capability="two instances",
    impact="Behind a load balancer, a worker continues from a stale state and turns are lost.",
    cause="A cache that only this object's own writes clear, or writes that wait for close().",
    needs=[Feature.COMMITTED_WRITES],
)
def instances_take_turns(trial: Trial) -> None:
    """Two open savers see each other's checkpoints, writes and deletions at once."""
    drivers = [trial.driver, trial.second_instance()]
    ledger, thread = Ledger(drivers[1]), trial.thread()

    def verify_both() -> None:
        for ledger.driver in drivers:
            ledger.verify()

    ledger.expect_get(thread)
    ledger.driver = drivers[0]
    row = ledger.put(thread, {"kept": ["first"]})
    verify_both()
    for task, writer in enumerate(drivers * 2):
        ledger.driver = writer
        ledger.write(row, ("text", task), task=task)
        verify_both()
        ledger.driver = writer
        row = ledger.put(row)
        verify_both()
    if trial.can_delete:
        ledger.delete_thread(thread)
        verify_both()
        ledger.driver = drivers[0]
        ledger.fill(thread)
        verify_both()
