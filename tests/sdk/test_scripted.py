"""The official SDKs read mended streams of scripted answers."""

from collections.abc import Callable

import pytest

from rig import Provider
from sdks import BY_DIALECT, Responses, Sdk

Serve = Callable[..., str]

FIRST = "The tide came in over the flats, and lifted each boat off the mud in turn. "
SECOND = "It swung them all to face the sea — 潮水来了 🌊 — before any crew was awake."
TEXT = FIRST + SECOND
THOUGHT = "They ask about the tide, so I will look it up."
PLAIN = {"serve": [{"text": TEXT}]}

ANSWERS = {
    "text": [{"text": TEXT}],
    "tool calls": [
        {"text": FIRST},
        {"tool_call": ["tides", {"port": "Wells-next-the-Sea", "days": 2}]},
        {"tool_call": ["weather", {"port": "Blakeney"}]},
    ],
    "reasoning": [{"reasoning": THOUGHT}, {"text": FIRST}],
    "reasoning and a tool call": [
        {"reasoning": THOUGHT},
        {"tool_call": ["tides", {"port": "Wells-next-the-Sea"}]},
    ],
    "provider tool": [{"text": FIRST}, {"search": "tide tables"}, {"text": SECOND}],
    "citations": [
        {"text": FIRST},
        {"cite": "https://tides.example/flats"},
        {"text": SECOND},
        {"cite": "https://tides.example/boats"},
    ],
}
# More than any of those answers has, in any dialect.
MOST_EVENTS = 45

each_sdk = pytest.mark.parametrize("sdk", BY_DIALECT.values(), ids=list(BY_DIALECT))


@each_sdk
@pytest.mark.parametrize("name", ANSWERS)
def test_a_cut_after_any_event_reads_as_the_unbroken_message_and_is_valid_history(
    sdk: type[Sdk], name: str, provider: Provider, serve: Serve
) -> None:
    blocks = ANSWERS[name]
    client = sdk(serve({"serve": blocks}, "--hold-reasoning"))
    unbroken = client.stream()
    assert unbroken.text == unbroken.streamed_text == "".join(b.get("text", "") for b in blocks)
    assert unbroken.reasoning == "".join(b.get("reasoning", "") for b in blocks)
    assert unbroken.tool_calls == [tuple(b["tool_call"]) for b in blocks if "tool_call" in b]
    assert unbroken.role == "assistant"
    assert len(unbroken.citations) == sum("cite" in block for block in blocks)

    for events in range(MOST_EVENTS):
        before = len(provider.received())
        provider.queue({"cut_after_events": events})
        mended = client.stream()
        requests = len(provider.received()) - before

        assert mended == unbroken, f"cut after {events} events"
        # The provider answers 400 to a history that a real one would refuse.
        client.stream(*mended.next_turns)
        if requests == 1:
            assert events > 3, "the cuts did not strike"
            return
    pytest.fail("the cuts never reached the end")


@each_sdk
@pytest.mark.parametrize("name", ["reasoning", "reasoning and a tool call"])
def test_a_cut_in_live_reasoning_leaves_a_history_for_the_next_two_turns(
    sdk: type[Sdk], name: str, provider: Provider, serve: Serve
) -> None:
    client = sdk(serve({"serve": ANSWERS[name]}, "--mend-cut-reasoning"))
    unbroken = client.stream()
    cut_thoughts = set()

    for events in range(2, 9):
        provider.queue({"cut_after_events": events})
        mended = client.stream()

        assert (mended.text, mended.tool_calls) == (unbroken.text, unbroken.tool_calls)
        assert mended.reasoning.endswith(THOUGHT)
        cut_thoughts.add(mended.reasoning.removesuffix(THOUGHT))
        second = client.stream(*mended.next_turns)
        assert client.stream(*mended.next_turns, *second.next_turns).text == unbroken.text
    assert all(THOUGHT.startswith(thought) for thought in cut_thoughts)
    assert any(cut_thoughts), "no cut fell in the reasoning"


@each_sdk
def test_two_resets_in_one_answer(sdk: type[Sdk], provider: Provider, serve: Serve) -> None:
    client = sdk(serve(PLAIN))
    provider.queue({"reset_after_text": 40}, {"status": 503}, {"reset_after_text": 70})

    mended = client.stream()

    assert mended.text == mended.streamed_text == TEXT
    assert len(provider.received()) == 4
    client.stream(*mended.next_turns)


def test_a_background_response_is_resumed_not_generated_again(
    provider: Provider, serve: Serve
) -> None:
    client = Responses(serve(PLAIN))
    provider.queue({"reset_after_text": 40})

    mended = client.stream(background=True)

    assert mended.text == mended.streamed_text == TEXT
    _, resume = provider.received()
    assert resume.startswith("GET ") and "starting_after=" in resume
    client.stream(*mended.next_turns)


def test_a_mended_response_can_be_the_previous_one(provider: Provider, serve: Serve) -> None:
    client = Responses(serve(PLAIN))
    provider.queue({"reset_after_text": 40})
    client.stream()

    assert client.stream(previous_response_id=client.last_id).text == TEXT


@each_sdk
def test_keep_alives_before_and_within_the_answer_are_ignored(
    sdk: type[Sdk], provider: Provider, serve: Serve
) -> None:
    client = sdk(serve(PLAIN, "--commit-after", "20ms", "--keep-alive", "20ms"))
    unbroken = client.stream()
    provider.queue({"late": [300, 503]}, {"pause": [40, 300]})

    assert client.stream() == unbroken
    assert unbroken.text == TEXT


@each_sdk
def test_a_cut_that_cannot_be_mended_raises(
    sdk: type[Sdk], provider: Provider, serve: Serve
) -> None:
    client = sdk(serve(PLAIN))
    provider.queue({"reset_after_text": 40}, *["off_topic"] * 2, {"status": 401})

    with pytest.raises(sdk.error):
        client.stream()
    assert len(provider.received()) == 4


@each_sdk
def test_a_failure_after_an_early_200_raises(
    sdk: type[Sdk], provider: Provider, serve: Serve
) -> None:
    client = sdk(serve(PLAIN, "--commit-after", "20ms", "--keep-alive", "20ms"))
    provider.queue({"late": [300, 401]})

    with pytest.raises(sdk.error):
        client.stream()


@each_sdk
def test_the_sdk_does_not_multiply_spent_tries(
    sdk: type[Sdk], provider: Provider, serve: Serve
) -> None:
    client = sdk(serve(PLAIN, "--tries", "4"))
    provider.queue(*[{"status": 500}] * 4)

    with pytest.raises(sdk.error):
        client.stream()
    assert len(provider.received()) == 4
