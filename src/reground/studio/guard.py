"""What every request must get past: its Host, its Origin, its token and its size."""

import ipaddress
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reground.studio.refusals import Refusal

COOKIE = "reground_token"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    token: str | None
    names: Collection[str]  # of this server, besides localhost
    most_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        try:
            answer: ASGIApp = self._admit(Request(scope)) or self.app
        except Refusal as refusal:
            answer = refusal.response()
        await answer(scope, receive, send_with_headers)

    def _admit(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if not self._is_ours(host):
            raise Refusal("That host name is not this server's. Start it with --allow-host NAME.", status=403)
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise Refusal("Requests from other sites are refused.", status=403)
        if "transfer-encoding" in request.headers:
            raise Refusal("Send the body with a Content-Length.", status=411)
        if int(request.headers.get("content-length", 0)) > self.most_bytes:
            raise Refusal(f"That is over the limit of {self.most_bytes // 2**20} MB.", "file", 413)
        if not self.token:
            return None
        if self._is_token(request.query_params.get("token")):  # moves it out of the address bar
            response = RedirectResponse("./", 303)
            response.set_cookie(COOKIE, self.token, httponly=True, samesite="lax")
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not (self._is_token(bearer) or self._is_token(request.cookies.get(COOKIE))):
            raise Refusal("This server needs its token. Open the address that it printed.", status=401)
        return None

    def _is_ours(self, host: str) -> bool:
        """A name could be a stranger's that now points here. An address cannot, so with a token any will do."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return is_loopback(name) or name in self.names or bool(self.token and _address(name))

    def _is_token(self, given: str | None) -> bool:
        return bool(given and self.token and secrets.compare_digest(given.encode(), self.token.encode()))
