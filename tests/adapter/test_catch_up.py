from langgraph.checkpoint.memory import MemorySaver

from agents import chain, say
from mirroring import assert_mirrored, eventually


def test_an_outbox_lost_in_the_middle_of_a_catch_up_is_refilled(wrap, ome, client):
    ome.faults.down = True
    first = wrap(inner := MemorySaver(), buffer_size=2)
    say(chain(first), *"abcdef")
    outbox = first.status().buffer_dir / "outbox.db"
    first.close(timeout=0)
    outbox.unlink()
    second = wrap(inner, buffer_size=2)
    eventually(lambda: second.status().buffer_depth == 2)
    for path in sorted(outbox.parent.glob("outbox.db*"), reverse=True):
        path.unlink()
    assert not second.flush(0.05)
    ome.faults.down = False
    assert second.flush(30)
    assert_mirrored(client, inner)
