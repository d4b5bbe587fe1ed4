"""The Python client: requests to the tally, and one participant's part in a round."""

import ssl
from collections.abc import Iterable
from http import HTTPStatus
from typing import TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from fedsim.aggregation import wire
from fedsim.aggregation.keys import ADVERTISE
from fedsim.aggregation.protocol import UPLOAD, AggregationError, ClientState, Contribution
from fedsim.analytics.tally.messages import ABORTED, DONE, Description, Terms, Turn, protocol_for
from fedsim.core.errors import InputError

_TEMPORARY_STATUSES = {
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.CONFLICT,
    HTTPStatus.TOO_MANY_REQUESTS,
}

_Answer = TypeVar("_Answer", bound=BaseModel)


class NotYetError(InputError):
    """The tally is away, busy or at another stage. Asking again later may work."""


def http_client() -> httpx.Client:
    try:
        authorities = httpx.create_ssl_context()  # It reads SSL_CERT_FILE and SSL_CERT_DIR.
    except OSError as error:
        raise InputError(
            f"Cannot read the certificates in SSL_CERT_FILE: {error}. Name a PEM file, or unset it."
        ) from None
    # A proxy from the environment is a host that the user did not name here.
    return httpx.Client(timeout=120, trust_env=False, verify=authorities)


def base_url(url: str) -> str:
    return (url if "://" in url else f"http://{url}").partition("#")[0].rstrip("/")


def _certificate_problem(error: BaseException | None) -> str | None:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return None if error is None else error.verify_message.rstrip(".")


class Connection:
    def __init__(self, url: str, token: str, http: httpx.Client) -> None:
        if not (token.isascii() and token.strip().isprintable() and token.strip()):
            raise InputError("That is not a token. Copy it again.")
        self._url = base_url(url)
        self._headers, self._http = {"Authorization": f"Bearer {token.strip()}"}, http

    def get(self, path: str, kind: type[_Answer]) -> _Answer:
        return self._parsed(self._send("GET", path, None), kind)

    def post(self, path: str, body: bytes) -> bytes:
        return self._send("POST", path, body)

    def ask(self, path: str, body: BaseModel | None, kind: type[_Answer]) -> _Answer:
        return self._parsed(self.post(path, body.model_dump_json().encode() if body else b""), kind)

    def _parsed(self, body: bytes, kind: type[_Answer]) -> _Answer:
        try:
            return kind.model_validate_json(body)
        except ValidationError:
            raise self._no_tally() from None

    def _no_tally(self) -> InputError:
        return InputError(
            f"{self._url} does not answer like this fedsim's tally. Check the address."
        )

    def _send(self, method: str, path: str, body: bytes | None) -> bytes:
        try:
            response = self._http.request(
                method, f"{self._url}/api/{path}", content=body, headers=self._headers
            )
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
            raise InputError(
                f"{self._url} is no address. Write it like http://127.0.0.1:8765."
            ) from None
        except httpx.RequestError as error:
            if problem := _certificate_problem(error):
                raise InputError(
                    f"Cannot trust the certificate of {self._url}: {problem}. If a private "
                    "authority signed it, name that authority's PEM file in SSL_CERT_FILE."
                ) from None
            raise NotYetError(f"Cannot reach {self._url}: {error}. Is the tally running?") from None
        if response.is_success:
            return response.content
        if response.is_server_error:
            raise NotYetError(f"{self._url} failed with status {response.status_code}. Try again.")
        try:
            reason = str(response.json()["detail"])
        except (ValueError, KeyError, TypeError):
            if response.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                raise InputError(
                    f"A proxy in front of {self._url} refused {len(body or b''):,} bytes as too "
                    "large. Its operator must raise its limit (client_max_body_size in nginx), or "
                    "open a round with fewer items or a higher --compression."
                ) from None
            raise self._no_tally() from None
        raise (NotYetError if response.status_code in _TEMPORARY_STATUSES else InputError)(reason)


class TallyClient:
    """Holds the picks and the keys, which never leave it unmasked."""

    def __init__(
        self, connection: Connection, described: Description, picks: Iterable[str]
    ) -> None:
        self._connection, self._spec, self._number = connection, described.spec, described.number
        self.picks = described.spec.numbers(picks)
        self._state: ClientState = {}
        self._terms: Terms | None = None
        self._replies: dict[str, bytes] = {}

    def step(self) -> Turn:
        """Answer if it is our turn. After a `NotYetError`, the next call sends the same reply."""
        turn = self._connection.get(f"rounds/{self._number}/turn", Turn)
        if turn.joined and ADVERTISE not in self._replies:
            outcome = ", and was counted" if turn.stage == DONE and turn.counted else ""
            raise InputError(
                f"This token has been used in round {self._number}{outcome}. Each works once a "
                "round."
            )
        if turn.stage == ABORTED:
            raise InputError(turn.reason)
        counted = turn.counted and UPLOAD in self._replies
        if turn.action == "none" and not (turn.stage == DONE and counted):
            raise InputError(f"Round {self._number} went on without us. Wait for the next one.")
        if turn.action == "answer":
            if turn.stage not in self._replies:
                self._replies[turn.stage] = self.reply(turn)
            offer = "?pairs=exact" if turn.stage == ADVERTISE else ""
            path = f"rounds/{self._number}/{turn.stage}{offer}"
            self._connection.post(path, self._replies[turn.stage])
        return turn

    def reply(self, turn: Turn) -> bytes:
        self._terms = self._terms or turn.terms
        if self._terms and self._terms.clients < self._spec.min_cohort:
            raise InputError("The tally's cohort is below the round's minimum. Nothing was sent.")
        request = wire.seal(turn.stage, self._number, turn.client, turn.request)
        try:
            protocol = protocol_for(self._spec, self._terms)
            reply = protocol.respond(turn.stage, request, self._state, self._contribution)
        except AggregationError as error:
            raise InputError(
                f"We left the round, because the tally's request was {error}."
            ) from None
        return bytes(wire.unseal(reply).body)

    def _contribution(self) -> Contribution:
        exact_pairs = self._terms is not None and self._terms.exact_pairs
        return Contribution(self._spec.vector(self.picks, exact_pairs))
