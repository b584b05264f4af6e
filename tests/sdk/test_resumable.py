"""The official SDKs read a named call, whose events have ids."""

from collections.abc import Callable

import pytest

from rig import Provider
from sdks import BY_DIALECT, Sdk

TEXT = "The tide came in over the flats, and lifted each boat off the mud in turn. "


@pytest.mark.parametrize("sdk", BY_DIALECT.values(), ids=list(BY_DIALECT))
def test_a_named_call_with_keep_alives_is_read_and_replayed(
    sdk: type[Sdk], provider: Provider, serve: Callable[..., str]
) -> None:
    # The gateway adds the name, so that each SDK can keep its default settings.
    flags = ["--resumable", "--header", "Idempotency-Key=one", "--keep-alive", "20ms"]
    client = sdk(serve({"serve": [{"text": TEXT}]}, *flags))
    provider.queue({"pause": [30, 200]})

    reply = client.stream()
    assert reply.text == TEXT
    assert client.stream() == reply
    assert len(provider.received()) == 1
