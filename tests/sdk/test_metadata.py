"""What comes with a mended text, as the official SDKs read it from a gateway on its defaults."""

from collections.abc import Callable
from itertools import product

import pytest

import rig
from sdks import Anthropic, ChatWithUsage, Gemini, Responses, Sdk

Serve = Callable[..., str]

FIRST = "The tide came in over the flats, and lifted each boat off the mud in turn. "
SECOND = "It swung them all to face the open sea before the first of the crews was awake."
ANSWER = {"serve_strictly": [{"text": FIRST + SECOND}]}
LATE_CUT = {"reset_after_text": len(FIRST) + 40}
DOWN = {"status": 503}
SDKS: dict[str, type[Sdk]] = {
    "anthropic": Anthropic,
    "chat": ChatWithUsage,
    "responses": Responses,
    "gemini": Gemini,
}


@pytest.mark.parametrize("dialect", SDKS)
def test_a_cut_in_reasoning_raises_or_leaves_a_history_that_the_provider_takes(
    dialect: str, provider: rig.Provider
) -> None:
    sdk = SDKS[dialect]
    thought = {"reasoning": "They ask about the tide, so I will look it up."}
    url = provider.ask({"serve_strictly": [thought, {"tool_call": ["tides", {}]}]})
    refused = []
    with rig.gateway(url) as gateway:
        for events in range(1, 9):
            provider.queue({"cut_after_events": events})
            try:
                reply = sdk(gateway).stream()
            except sdk.error as error:
                refused.append(str(error))
                continue
            assert reply.tool_calls == [("tides", {})]
            sdk(url).stream(*reply.next_turns)
    assert all("--mend-cut-reasoning" in message for message in refused)
    # Gemini signs what follows its reasoning, and the others the reasoning itself.
    assert bool(refused) == (dialect != "gemini")


@pytest.mark.parametrize(("caller", "other"), list(product(SDKS, SDKS)))
def test_a_handoff_names_the_backup_and_counts_the_whole_answer(
    caller: str, other: str, provider: rig.Provider, serve: Serve
) -> None:
    with rig.provider() as backup:
        route = f"url={backup.ask(ANSWER)}/v1,model=backup,dialect={other}"
        client = SDKS[caller](serve(ANSWER, "--route", route, "--tries", "1"))
        unbroken = client.stream()
        provider.queue(DOWN, LATE_CUT, DOWN)
        moved, mended = client.stream(), client.stream()

    assert mended == moved == unbroken
    assert mended.model == moved.model == "backup" != unbroken.model
    # Each provider counts the same request in its own way.
    assert mended.usage in [pytest.approx(it.usage, rel=0.25) for it in (unbroken, moved)]
    assert mended.usage


@pytest.mark.parametrize("dialect", SDKS)
def test_citations_from_both_sides_of_a_cut_arrive(
    dialect: str, provider: rig.Provider, serve: Serve
) -> None:
    flats, boats = ({"cite": f"https://tides.example/{page}"} for page in ("flats", "boats"))
    client = SDKS[dialect](serve({"serve": [{"text": FIRST}, flats, {"text": SECOND}, boats]}))
    unbroken = client.stream()
    provider.queue(LATE_CUT)

    assert client.stream() == unbroken
    assert len(unbroken.citations) == 2
    assert len(provider.received()) > 2, "the cut did not strike"
