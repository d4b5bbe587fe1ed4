"""Starts the tally."""

import secrets
import socket
from collections.abc import Callable
from contextlib import closing
from os import PathLike
from pathlib import Path

from fedsim.analytics.tally.rounds import Rounds
from fedsim.analytics.tally.store import Store
from fedsim.core.checked import expanded
from fedsim.core.errors import InputError

TOKEN_FILE = "operator.token"

_MIN_TOKEN = 16


def serve(
    state: str | PathLike[str],
    *,
    host: str = "127.0.0.1",
    port: int = 8765,
    ready: Callable[[str], None] | None = None,
) -> None:
    """Serve the tally kept in the folder `state` until interrupted. Port 0 picks a free one.

    The operator's token is in `operator.token` there, which is made if it is missing. `ready` is
    called with the address once connections are accepted.
    """
    import uvicorn

    from fedsim.analytics.tally.service import create_app

    folder = expanded(state)
    with _listen(host, port) as listener, closing(Store(folder)) as store:
        if not (folder / TOKEN_FILE).exists():
            draft = folder / f".{TOKEN_FILE}"
            draft.touch(0o600)
            draft.write_text(secrets.token_hex(20) + "\n")
            draft.replace(folder / TOKEN_FILE)
        app = create_app(Rounds(store), operator_token(folder))
        if ready:
            ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
        uvicorn.Server(config).run([listener])


def operator_token(folder: Path) -> str:
    path = folder / TOKEN_FILE
    try:
        token = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError):
        raise InputError(f"Cannot read {path}. Give --token, or the server's --state.") from None
    if len(token) < _MIN_TOKEN or not token.isascii():
        raise InputError(
            f"{path} should hold {_MIN_TOKEN} or more ASCII characters. Delete it for a new one."
        )
    return token


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2_048)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error}. Choose another --port."
        ) from None
    # Accepted connections inherit it. Without it, each small answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
