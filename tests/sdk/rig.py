"""The scripted provider and the gateway, as child processes."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

Script = Mapping[str, object] | str


class Provider:
    """The program built from `provider.rs`, whose enums are the commands' schema."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def ask(self, command: Script) -> Any:
        """Send one command and return its result."""
        assert self._process.stdin and self._process.stdout
        print(json.dumps(command), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def queue(self, *troubles: Script) -> None:
        """Give each of the next requests one trouble."""
        self.ask({"queue": troubles})

    def received(self) -> list[str]:
        """Return the method and target of each request so far."""
        return list(self.ask("received"))


@contextmanager
def provider() -> Iterator[Provider]:
    """Run the program at TOWER_MEND_SDK_PROVIDER."""
    with _running(os.environ["TOWER_MEND_SDK_PROVIDER"]) as process:
        yield Provider(process)


@contextmanager
def gateway(upstream: str, *flags: str) -> Iterator[str]:
    """Run the program at TOWER_MEND_GATEWAY, and yield its URL."""
    base = ["--listen", "127.0.0.1:0", "--upstream", upstream, "--backoff", "1ms"]
    with _running(os.environ["TOWER_MEND_GATEWAY"], *base, *flags) as process:
        assert process.stdout
        yield process.stdout.readline().removeprefix("listening on ").strip()


@contextmanager
def _running(*command: str) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()
