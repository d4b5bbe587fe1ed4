"""The `fedsim tally` commands, for the service's operator and its clients."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fedsim.analytics.tally import server
from fedsim.analytics.tally.connection import Tally
from fedsim.analytics.tally.messages import RoundSpec
from fedsim.analytics.tally.result import TallyResult
from fedsim.core.checked import commas, expanded
from fedsim.core.errors import InputError
from fedsim.jobs.flags import typed, with_flags
from fedsim.jobs.output import Json, Out, present
from fedsim.report import store

_HOST, _PORT, _STATE = "127.0.0.1", 8765, Path("fedsim-tally")
_URL = f"http://{_HOST}:{_PORT}"
_LOOPBACK = r"(\w+://)?(127\.0\.0\.1|localhost|\[::1\])(:\d+)?(/|$)"
_MAX_LIST_BYTES = 2**22

_Url = Annotated[str, Argument(help="The tally's address.")]
_State = Annotated[
    Path | None, Option(metavar="DIR", help=f"The tally's folder. Default: {_STATE}.")
]
_Token = Annotated[
    str | None,
    Option(envvar="FEDSIM_TALLY_TOKEN", help="An operator's default is the one in --state."),
]
_Round = Annotated[int | None, Option("--round", help="Default: the latest.")]
_Items = Annotated[str | None, Option(metavar="A,B", help="The items.")]
_ItemsFile = Annotated[Path | None, Option(metavar="FILE", help="Or a file with one on each line.")]


def serve(
    state: _State = None,
    host: Annotated[str, Option(help="The address to listen on.")] = _HOST,
    port: Annotated[int, Option(help="0 picks a free one.")] = _PORT,
) -> None:
    """Run the tally, and the page that masks in a browser."""
    folder = state or _STATE

    def ready(url: str) -> None:
        print(f"Serving on {url}")
        print(f"The operator's token is in {folder / server.TOKEN_FILE}", flush=True)
        if host not in (_HOST, "::1", "localhost"):
            print("Put HTTPS in front of this: tokens are sent in the clear.", file=sys.stderr)

    server.serve(folder, host=host, port=port, ready=ready)


def invite(
    url: _Url = _URL,
    count: Annotated[int, Option(help="How many.")] = 1,
    token: _Token = None,
    state: _State = None,
    as_json: Json = False,
) -> None:
    """As the operator, make clients' tokens and print them, one on each line."""
    with _connect(url, token, state) as tally:
        tokens = tally.invite(count)
    print(json.dumps({"format": 1, "tokens": tokens}) if as_json else "\n".join(tokens))


@with_flags(RoundSpec)
def open_(
    url: _Url = _URL,
    items: _Items = None,
    items_file: _ItemsFile = None,
    token: _Token = None,
    state: _State = None,
    as_json: Json = False,
    **given: Any,
) -> None:
    """As the operator, open a round."""
    with _connect(url, token, state) as tally:
        number = tally.open(_items(items, items_file), **typed(given, RoundSpec))
    said = f"Round {number} is open. Clients join with fedsim tally submit, or at {url}"
    print(json.dumps({"format": 1, "round": number}) if as_json else said)


def submit(
    token: Annotated[str, Option(envvar="FEDSIM_TALLY_TOKEN", help="This client's own.")],
    url: _Url = _URL,
    items: _Items = None,
    items_file: _ItemsFile = None,
    number: _Round = None,
    wait: Annotated[float, Option(help="Seconds to stay for the round's end.")] = 3600,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """As a client, add your items to a round under masks, and stay until it ends."""
    picks = _items(items, items_file)
    _check(out, items_file)
    if sys.stderr.isatty():
        print("Staying until the round ends. Leaving early drops you out.", file=sys.stderr)
    with _connect(url, token, None) as tally:
        _save_and_present(tally.submit(picks, round=number, wait=wait), as_json=as_json, out=out)


def result(
    url: _Url = _URL,
    number: _Round = None,
    wait: Annotated[float, Option(help="Seconds to wait for it.")] = 0,
    token: _Token = None,
    state: _State = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Fetch a round's published sum."""
    _check(out, None)
    with _connect(url, token, state) as tally:
        _save_and_present(tally.result(round=number, wait=wait), as_json=as_json, out=out)


COMMANDS: list[Callable[..., None]] = [serve, invite, open_, submit, result]


def _connect(url: str, token: str | None, state: Path | None) -> Tally:
    if token is None and state is None and not re.match(_LOOPBACK, url):
        raise InputError(f"{url} is not on this machine. Give its --token, or name a --state.")
    return Tally(url, server.operator_token(expanded(state or _STATE)) if token is None else token)


def _items(typed: str | None, file: Path | None) -> list[str]:
    if (typed is None) == (file is None):
        raise InputError("Give either --items or --items-file.")
    if file is None:
        return list(commas(typed))
    try:
        if file.stat().st_size > _MAX_LIST_BYTES:
            raise InputError(f"{file} is larger than 4 MB. List fewer items.")
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        why = getattr(error, "strerror", "it is not UTF-8")
        raise InputError(f"Cannot read {file}: {why}. Give one item on each line.") from None
    return [line.strip() for line in lines if line.strip()]


def _check(out: Path | None, read: Path | None) -> None:
    if out is not None:
        store.check_destination(out, [read])


def _save_and_present(result: TallyResult, *, as_json: bool, out: Path | None) -> None:
    if out is not None:
        store.save(result, out)
    present(result, as_json=as_json, out=out)
