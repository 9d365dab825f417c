"""Who may talk to our HTTP listeners.

Without tokens a listener stays on loopback, and refuses what other web pages send through the user's
browser. With tokens, a request is judged by its bearer token alone, which no other page can attach.
"""

import hmac
import ipaddress
import json
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from radiofix.errors import RadiofixError
from radiofix.service.listener import listening
from radiofix.settings import variable

SHORTEST_TOKEN = 16
_MAKE_ONE = "`openssl rand -hex 16` makes one"
_JSON = "application/json"


def refusal(status: type[web.HTTPException], message: str, **options: Any) -> web.HTTPException:
    """An error to raise from a handler. Its body is `{"error": message}`."""
    return status(text=json.dumps({"error": message}), content_type=_JSON, **options)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    read_token: str = field(default="", repr=False)  # allows GET and HEAD
    write_token: str = field(default="", repr=False)  # allows everything
    public: tuple[str, ...] = ("/healthz",)  # routes, as they were added, that hold nothing to protect

    def __post_init__(self) -> None:
        for token in filter(None, (self.read_token, self.write_token)):
            if len(token) < SHORTEST_TOKEN or not all("!" <= letter <= "~" for letter in token):
                raise RadiofixError(
                    f"A token needs {SHORTEST_TOKEN} or more ASCII characters and no spaces; {_MAKE_ONE}."
                )
        if self.read_token and self.read_token == self.write_token:
            raise RadiofixError("The read token and the write token must differ.")

    @property
    def needs_token(self) -> bool:
        return bool(self.read_token or self.write_token)

    def listening(self, app: web.Application, host: str, port: int) -> AbstractAsyncContextManager[str]:
        """Serves `app`, which must use `middleware`, and yields its URL."""
        if not (is_loopback(host) or self.needs_token):
            raise RadiofixError(
                f"Listening on {host or 'every address'} opens this server to other machines, so it needs a "
                f"token. Set {variable('write_token')}, or {variable('read_token')} for reading; {_MAKE_ONE}."
            )
        return listening(app, host, [port])

    def may_write(self, request: web.Request) -> bool:
        return not self.needs_token or _bears(request, self.write_token)

    @property
    def middleware(self) -> Middleware:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            resource = request.match_info.route.resource
            if resource is None or resource.canonical not in self.public:
                if self.needs_token:
                    self._check_token(request)
                else:
                    _check_local(request)
            try:
                return await handler(request)
            except web.HTTPError as error:
                if error.content_type != _JSON:  # aiohttp's own: no such route, method or size
                    error.text = json.dumps({"error": error.text})
                    error.content_type = _JSON
                raise

        return guard

    def _check_token(self, request: web.Request) -> None:
        if _bears(request, self.write_token):
            return
        if not _bears(request, self.read_token):
            message = "Send a valid token, as `Authorization: Bearer TOKEN`."
            raise refusal(web.HTTPUnauthorized, message, headers={"WWW-Authenticate": "Bearer"})
        if request.method not in ("GET", "HEAD"):
            raise refusal(web.HTTPForbidden, "A read token changes nothing. Send the write token.")


def _bears(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if not (token and scheme.lower() == "bearer" and given.isascii()):
        return False
    return hmac.compare_digest(given.strip(), token)


def _check_local(request: web.Request) -> None:
    try:
        name = urlsplit(f"//{request.host}").hostname or ""
    except ValueError:
        name = ""
    # A page whose own name has been pointed at 127.0.0.1 is same-origin, but cannot hide that name.
    if not is_loopback(name):
        raise refusal(web.HTTPForbidden, "With no token set, this server answers only as localhost.")
    own = f"{request.scheme}://{request.host}"
    site = request.headers.get("Sec-Fetch-Site", "none")
    if request.headers.get("Origin", own) != own or site not in ("none", "same-origin"):
        raise refusal(web.HTTPForbidden, "Other web pages may not use this server.")
