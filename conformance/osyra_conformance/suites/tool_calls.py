"""A message with N tool calls gives 1 + N claims in OME, and each result can be paired."""

from osyra_conformance import stories
from osyra_conformance.checks import Suite
from osyra_conformance.problems import expect
from osyra_conformance.stage import expect_stories_mirrored, staged
from osyra_conformance.stories import Say, Story, Turn
from osyra_conformance.trial import Trial

suite = Suite("tool_calls", capability="tool-call expansion", position=200)

_CAUSE = "The saver drops or reorders fields of AIMessage or ToolMessage; see values.*."


@suite.check(impact="OME lacks tool calls, or cannot tell which result is whose.", cause=_CAUSE)
def expansion(trial: Trial) -> None:
    """Five calls of five kinds give six claims, and each result shares its call's id and tool."""
    turn = Turn(Say("human", "go"), (stories.EVERY_KIND_OF_CALL,))
    with staged(trial) as stage:
        story = Story("add_messages", (turn,), trial.modes.index(trial.mode))
        thread = stage.play(story).thread
        stage.expect_mirrored(thread)
        claims = [(claim, claim["metadata"]) for claim in stage.claims(thread)]
    expanded = [
        (claim["type"], claim.get("external_id"), metadata["role"])
        for claim, metadata in claims
        if metadata["message_seq"] == 1
    ]
    tools = [f"tool:{call.name}" for call in stories.EVERY_KIND_OF_CALL.calls]
    facts = [("memory.fact", f"m1:call:{index}", tool) for index, tool in enumerate(tools)]
    expect("the message's claims", expanded, [("memory.observation", "m1", "ai"), *facts])
    paired = [(m["tool_call_id"], m["role"]) for _, m in claims if "tool_call_id" in m]
    expect("the ids and tools of the results", paired[len(paired) // 2 :], paired[:4])


@suite.check(impact="Some shapes of tool call are lost or doubled.", cause=_CAUSE, each_mode=False)
def generated(trial: Trial) -> None:
    """Any mix of listed, invalid, legacy and content-block calls gives each call once."""
    turns = stories.turns(stories.calling)
    expect_stories_mirrored(trial, [], stories.stories(turns, turns, most=2))
