"""conda-forge's llama-server, on a free loopback port."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.programs import free_port, program
from tests.support.redis import eventually


@contextmanager
def llama_server(model: Path, *flags: str) -> Iterator[httpx.Client]:
    port = free_port()
    command = [program("llama-server"), "-m", model, "--host", "127.0.0.1", "--port", str(port), "-c", "512", *flags]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):

        def ready() -> bool:
            assert process.poll() is None, "llama-server ended"
            with suppress(httpx.TransportError):
                return client.get("/health").is_success
            return False

        try:
            eventually(ready, "llama-server")
            yield client
        finally:
            process.terminate()
