"""Fixtures: a provider, and gateways in front of it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

import rig


@pytest.fixture
def provider() -> Iterator[rig.Provider]:
    with rig.provider() as running:
        yield running


@pytest.fixture
def serve(provider: rig.Provider) -> Iterator[Callable[..., str]]:
    """Give the provider a command to serve, and get the URL of a gateway with these flags."""
    with ExitStack() as stack:

        def start(command: rig.Script, *flags: str) -> str:
            return stack.enter_context(rig.gateway(provider.ask(command), *flags))

        yield start
