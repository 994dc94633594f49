"""A connection sends JSON to a server and reads its replies. It waits out rate limits and passing faults."""

import re
import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from engine.core import jsonio, redaction
from engine.core.credentials import read_key
from engine.core.errors import AnchorscopeError, Fault
from engine.core.progress import Notice, Progress, Step
from engine.core.redaction import API_KEY_VARIABLE
from engine.core.wording import count, duration, excerpt, size, without_home

if TYPE_CHECKING:
    from requests import RequestException, Response

MAX_REPLY_BYTES = 2**28
SMALLER_CONTEXT = "Use a smaller context (--context) or shorter chats and prompts, or give the server a larger one."

_LOCAL_HOSTS = "localhost", "127.0.0.1", "::1", "0.0.0.0"  # which a proxy cannot reach
_UNDECODABLE = msgspec.DecodeError, UnicodeDecodeError, RecursionError
# Clients of OpenAI's API are given an address that ends in /v1, and examples show whole endpoints.
_ENDPOINT = re.compile(r"(?<!/)(/v1(/models|(/chat)?/completions)?|/completions?)?/*$")

_PASSING_STATUSES = 408, 429, 502, 503, 504
_PASSING_WORDS = re.compile("try again later|^proxy error")  # llama-server's router says these with status 500
_FEWEST_RETRIES = 3
_FIRST_PAUSE_SECONDS = 0.25  # urllib3 pauses for 0 s, for twice this, and then doubles it
_LONGEST_PAUSE_SECONDS = 30
_LONGEST_ASKED_SECONDS = 3600
_SECONDS_BETWEEN_CHECKS = 0.1

# What to do about the refusals of llama-server and vLLM, by their words.
_NEXT_STEPS = {
    "context (size|length)|max_model_len|maximum model length": SMALLER_CONTEXT,
    "logprobs.*max allowed": "Use a smaller top-k (--top-k), or start vLLM with a higher `--max-logprobs`.",
    "invalid tokens|out of vocabulary|_M_range_check": "Check that it serves a model with the same tokenizer.",
    "not loaded": "Load the model on the server, or let its router load models when they are asked for.",
    "model .*(does not exist|not found|is missing)": "Choose one of the server's models (--model-name).",
    "float values": "The model's logits are not finite. Start the server with a wider type, such as bfloat16.",
}


class Refused(AnchorscopeError):
    """The server gave an error, or a reply of no use, that asking again would not mend."""


class NoSuchEndpoint(Refused):
    pass


class _PassingFault(Exception):
    def __init__(self, cause: str, reply: "Response | None" = None) -> None:
        self.cause = cause
        self.status = None if reply is None else reply.status_code
        self.retry_after = "" if reply is None else reply.headers.get("Retry-After", "")


class Connection:
    def __init__(self, url: str, timeout: float, progress: Progress, cleanup: ExitStack) -> None:
        import requests

        self.url, self._timeout, self.progress = _ENDPOINT.sub("", url, count=1), timeout, progress
        self._session = cleanup.enter_context(requests.Session())
        self._session.trust_env = urlsplit(url).hostname not in _LOCAL_HOSTS
        self._key = read_key(API_KEY_VARIABLE)
        if self._key:
            self._session.headers["Authorization"] = f"Bearer {self._key}"
        self._has_answered = False
        self._announced: set[int | None] = set()  # the statuses of the faults that the user has been told of

    def quotable(self, said: str) -> str:
        """A server may echo the key that it was sent, or name a file in the user's home."""
        return without_home(redaction.without_key(said, self._key) if self._key else said)

    def call(self, path: str, schema: type[jsonio.T], body: dict[str, Any] | None = None) -> jsonio.T:
        content = self._ask_patiently(path, body)
        if not content.strip():
            raise Fault(f"{self.url}{path} gave an empty reply.", "Check the log of the server, and of any proxy.")
        try:
            return msgspec.json.decode(content, type=schema)
        except _UNDECODABLE as error:
            raise Refused(
                f"The reply of {self.url}{path} is not what was expected: {error}.",
                "Give the address of a recent llama-server or vLLM.",
            ) from error

    def _ask_patiently(self, path: str, body: dict[str, Any] | None) -> bytearray:
        """Every request only reads, so it is safe to repeat.

        urllib3 sets the pauses. Its own loop is not used, because that cannot be cancelled while it sleeps, and ends
        before the body of a reply is read.
        """
        from urllib3.exceptions import InvalidHeader
        from urllib3.util import Retry

        retry, waited = Retry(None, backoff_factor=_FIRST_PAUSE_SECONDS, backoff_max=_LONGEST_PAUSE_SECONDS), 0.0
        while True:
            self.progress.check()
            started = time.monotonic()
            try:
                return self._ask(path, body)
            except _PassingFault as fault:
                if waited >= self._timeout and len(retry.history) >= _FEWEST_RETRIES:
                    raise Fault(
                        f"{fault.cause} It was asked {count(len(retry.history) + 1, 'time')} in {duration(waited)}.",
                        "Check the server, or wait for longer (--timeout).",
                    ) from None
                retry, asked = retry.increment(), 0.0
                with suppress(InvalidHeader, ValueError):
                    asked = retry.parse_retry_after(fault.retry_after)
                self._wait(asked or retry.get_backoff_time(), fault)
                waited += time.monotonic() - started

    def _wait(self, seconds: float, fault: _PassingFault) -> None:
        if seconds > _LONGEST_ASKED_SECONDS:
            raise Fault(f"{fault.cause} It asks for a wait of more than an hour.", "Try again later.")
        # A rate limit may meet every request, so only the first fault of a kind and the long waits get a notice.
        if fault.status not in self._announced or seconds >= _LONGEST_PAUSE_SECONDS:
            self._announced.add(fault.status)
            when = f"in {duration(seconds)}" if seconds else "now"
            self.progress.report(Notice(redaction.without_credentials(f"{fault.cause} Asking again {when}.")))
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.progress.report(Step(f"Waiting {duration(left)} for {urlsplit(self.url).netloc}"))
            time.sleep(min(left, _SECONDS_BETWEEN_CHECKS))

    def _ask(self, path: str, body: dict[str, Any] | None) -> bytearray:
        import requests

        method, content = "POST" if body else "GET", bytearray()
        try:
            with self._session.request(
                method, self.url + path, json=body, timeout=self._timeout, allow_redirects=False, stream=True
            ) as reply:
                self._has_answered = True
                for piece in reply.iter_content(2**16):
                    content += piece
                    if len(content) > MAX_REPLY_BYTES:
                        raise AnchorscopeError(
                            f"The reply of {self.url}{path} is over the limit of {size(MAX_REPLY_BYTES)}.",
                            "Use a smaller top-k (--top-k), or shorter sequences.",
                        )
        except requests.RequestException as error:
            raise self._failure(error) from error
        if reply.status_code != 200:
            raise self._refusal(path, reply, content)
        return content

    def _failure(self, error: "RequestException") -> Exception:
        import requests
        from urllib3.exceptions import ProtocolError

        if isinstance(error, requests.Timeout) or "timed out" in str(error):
            return Fault(
                f"{self.url} timed out: it gave no reply in {self._timeout:g} s.",
                "Check the server, or give a longer time-out (--timeout).",
            )
        cause = f"The connection to {self.url} failed or was dropped."
        # An address that has never answered is more likely to be mistyped than restarting.
        if self._has_answered or any(isinstance(reason, ProtocolError) for reason in error.args):
            return _PassingFault(cause)
        if isinstance(error, requests.exceptions.SSLError):
            return AnchorscopeError(
                f"No secure connection could be made to {self.url}.",
                "Use http:// if it has no certificate, or name a private one's authority in REQUESTS_CA_BUNDLE.",
            )
        return AnchorscopeError(cause, "Check the address, and that the server is running.")

    def _refusal(self, path: str, reply: "Response", content: bytearray) -> Exception:
        # It is made quotable first, since the excerpt could cut a key or a path in two.
        status, said = reply.status_code, excerpt(self.quotable(_reason(content).strip() or reply.reason), 300)
        cause = f"{self.url}{path} answered {status}: {said}".rstrip(".") + "."
        if status in _PASSING_STATUSES or (status == 500 and _PASSING_WORDS.search(said)):
            return _PassingFault(cause, reply)
        if status in (401, 403):
            return Refused(cause, f"Set {API_KEY_VARIABLE} to its key.")
        if reply.is_redirect:  # following it could send the key and the text to another host
            return Refused(cause, "Redirects are not followed, so give the address that it leads to.")
        next_step = next((step for words, step in _NEXT_STEPS.items() if re.search(words, said)), None)
        if status in (404, 405):
            return NoSuchEndpoint(cause, next_step or "Give the address of llama-server or vLLM, with any prefix.")
        return Refused(cause, next_step or "Check the server's log and settings.")


def _reason(body: bytearray) -> str:
    """Find the message in an error reply, which servers nest in different ways."""
    try:
        value = msgspec.json.decode(body)
    except _UNDECODABLE:
        value = body.decode(errors="replace")
    for key in ("error", "message", "detail"):
        value = value.get(key, value) if isinstance(value, dict) else value
    return str(value)
