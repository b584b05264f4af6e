"""The official SDKs read mended streams of real providers' recorded answers."""

import os
from collections.abc import Callable
from dataclasses import replace

import pytest

import rig
from sdks import BY_DIALECT, Gemini

if "TOWER_MEND_RECORDINGS" not in os.environ:
    pytest.skip("needs TOWER_MEND_RECORDINGS", allow_module_level=True)

with rig.provider() as lister:
    EVENT_COUNTS: dict[str, int] = lister.ask("recordings")

LEFT_OUT = {
    "anthropic/mcp_tools": "a cut in a tool with side effects is a failure",
    "openai-chat/llamacpp_two_choices": "a cut in several choices is a failure",
    "openai-chat/openai_refusal": "a cut in a refusal is a failure",
    "openai-chat/mistral_thinking_array_content": "the SDK cannot read it unbroken",
    "openai-responses/incomplete_max_output_tokens": "the SDK raises on it unbroken",
    "openai-responses/incomplete_mid_tool_call": "the SDK raises on it unbroken",
}
# The provider refuses it as history even unbroken.
OPENS_WITH_A_BLANK_BLOCK = "anthropic/thinking_adaptive"


@pytest.mark.parametrize("name", [name for name in EVENT_COUNTS if name not in LEFT_OUT])
def test_a_cut_recording_reads_as_the_unbroken_message(
    name: str, provider: rig.Provider, serve: Callable[..., str]
) -> None:
    sdk = BY_DIALECT[name.split("/")[0]]
    client = sdk(serve({"serve_recording": name}, "--hold-reasoning"))
    if isinstance(client, Gemini) and name == "gemini/parallel_tools":
        # It is from before function calls were signed.
        client.model = "primary"
    unbroken = client.stream()

    for events in sorted({EVENT_COUNTS[name] * quarters // 4 for quarters in (1, 2, 3)}):
        provider.queue({"cut_after_events": events})
        mended = client.stream()

        # Held reasoning that the cut took need not come again, but none is doubled.
        assert unbroken.reasoning.startswith(mended.reasoning), f"cut after {events} events"
        # The scripted model words its citations otherwise than the recordings do.
        expected = replace(unbroken, citations=mended.citations, reasoning=mended.reasoning)
        if unbroken.role != "assistant":
            # Some servers repeat the role in each chunk, and the SDK joins them all.
            expected.role = mended.role
        assert mended == expected, f"cut after {events} events"
        if name != OPENS_WITH_A_BLANK_BLOCK:
            client.stream(*mended.next_turns)
