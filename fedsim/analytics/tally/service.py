"""The tally over HTTP: who may ask for what, how much and how often."""

import asyncio
import hmac
import mimetypes
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, TypeVar

from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from fedsim.analytics.tally.messages import (
    Description,
    Invitation,
    Invited,
    Opened,
    RoundSpec,
    Status,
    Turn,
)
from fedsim.analytics.tally.rounds import RefusedError, Rounds
from fedsim.core.checked import Checked, first_problem

MAX_REQUESTS_PER_SECOND = 50
"""The limit applies to each token separately."""

_MAX_JSON_BYTES = 2**22
_BODY_SECONDS = 300
_TICK_SECONDS = 0.2
_OPERATOR = 0
_PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

_Body = TypeVar("_Body", bound=Checked)


class _Gate:
    """Tells who is calling, from their bearer token."""

    def __init__(self, rounds: Rounds, operator_token: str) -> None:
        self._rounds, self._operator_token = rounds, operator_token.encode()
        self._second, self._requests = 0, Counter[int]()
        self._senders: set[int] = set()

    async def anyone(self, request: Request) -> int:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        caller: int | None = _OPERATOR
        if not hmac.compare_digest(token.encode(), self._operator_token):
            caller = await run_in_threadpool(self._rounds.client_with, token)
        if scheme.lower() != "bearer" or caller is None:
            raise RefusedError(
                HTTPStatus.UNAUTHORIZED, "The token is missing or unknown. Check it."
            )
        if (second := int(time.monotonic())) != self._second:
            self._second, self._requests = second, Counter()
        self._requests[caller] += 1
        if self._requests[caller] > MAX_REQUESTS_PER_SECOND:
            reason = f"That is over {MAX_REQUESTS_PER_SECOND} requests a second. Slow down."
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, reason)
        return caller

    @contextmanager
    def sending(self, client: int) -> Iterator[None]:
        """One body at a time, so that a client cannot fill the memory with unfinished ones."""
        if client in self._senders:
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, "Your last reply is still arriving.")
        self._senders.add(client)
        try:
            yield
        finally:
            self._senders.remove(client)

    async def operator(self, request: Request) -> None:
        if await self.anyone(request) != _OPERATOR:
            raise RefusedError(HTTPStatus.FORBIDDEN, "Only the operator's token may do that.")

    async def client(self, request: Request) -> int:
        if (caller := await self.anyone(request)) == _OPERATOR:
            raise RefusedError(
                HTTPStatus.FORBIDDEN, "The operator cannot take part. Use a client's token."
            )
        return caller


def _round(number: str) -> int | None:
    if number == "latest":
        return None
    if not (number.isascii() and number.isdigit() and len(number) < 16):
        raise RefusedError(HTTPStatus.NOT_FOUND, 'A round is a number, or "latest".')
    return int(number)


def create_app(rounds: Rounds, operator_token: str) -> FastAPI:
    @asynccontextmanager
    async def keeping_deadlines(app: FastAPI) -> AsyncIterator[None]:
        ticking = asyncio.create_task(_tick_for_ever(rounds))
        yield
        ticking.cancel()

    # The generated API pages would load scripts from another host.
    app = FastAPI(lifespan=keeping_deadlines, openapi_url=None)
    app.exception_handler(RefusedError)(_refusal)
    app.middleware("http")(_with_headers)
    gate = _Gate(rounds, operator_token)
    anyone, operator = [Depends(gate.anyone)], [Depends(gate.operator)]

    @app.post("/api/clients", dependencies=operator, status_code=HTTPStatus.CREATED)
    async def invite(request: Request) -> Invited:
        asked = await _parsed(request, Invitation)
        return Invited(tokens=await run_in_threadpool(rounds.invite, asked.count))

    @app.post("/api/rounds", dependencies=operator, status_code=HTTPStatus.CREATED)
    async def open_round(request: Request) -> Opened:
        spec = await _parsed(request, RoundSpec)
        return Opened(number=await run_in_threadpool(rounds.open, spec))

    @app.get("/api/rounds/{number}", dependencies=anyone)
    def describe(number: str) -> Description:
        return rounds.describe(_round(number))

    @app.get("/api/rounds/{number}/result", dependencies=anyone)
    def result(number: str) -> Response:
        return Response(rounds.published(_round(number)), media_type="application/json")

    @app.get("/api/rounds/{number}/turn")
    def turn(number: str, client: Annotated[int, Depends(gate.client)]) -> Turn:
        return rounds.turn(_round(number), client)

    @app.get("/api/rounds/{number}/status", dependencies=operator)
    def status(number: str) -> Status:
        return rounds.status(_round(number))

    @app.post("/api/rounds/{number}/cancel", dependencies=operator)
    def cancel(number: str) -> Status:
        return rounds.cancel(_round(number))

    @app.post("/api/rounds/{number}/{stage}", status_code=HTTPStatus.NO_CONTENT)
    async def answer(
        number: str, stage: str, request: Request, client: Annotated[int, Depends(gate.client)]
    ) -> None:
        place = _round(number), client, stage
        with gate.sending(client):
            reply = await _body(request, await run_in_threadpool(rounds.longest_reply, *place))
            exact_pairs = request.query_params.get("pairs") == "exact"
            await run_in_threadpool(rounds.answer, *place, reply, exact_pairs)

    # The registry of some Windows hosts says text/plain, and a browser runs no such script.
    for ending, media_type in _PAGE_TYPES.items():
        mimetypes.add_type(media_type, ending)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


async def _tick_for_ever(rounds: Rounds) -> None:
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        await run_in_threadpool(rounds.tick)


async def _refusal(request: Request, error: RefusedError) -> Response:
    return JSONResponse({"detail": str(error)}, error.status)


async def _with_headers(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    response = await call_next(request)
    response.headers.update(_HEADERS)
    return response


async def _body(request: Request, limit: int) -> bytes:
    too_large = RefusedError(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"This body may have {limit:,} bytes at most."
    )
    if int(request.headers.get("Content-Length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise RefusedError(HTTPStatus.REQUEST_TIMEOUT, "The body did not arrive whole.") from None
    return bytes(body)


async def _parsed(request: Request, kind: type[_Body]) -> _Body:
    try:
        return kind.model_validate_json(await _body(request, _MAX_JSON_BYTES))
    except ValidationError as error:
        name, _, problem = first_problem(error)
        reason = f"{name or 'The body'}: {problem or 'it is missing'}."
        raise RefusedError(HTTPStatus.BAD_REQUEST, reason[:500]) from None
