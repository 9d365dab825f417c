"""The HTTP listener: a route for each format, and health and metrics."""

import hmac
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from functools import partial

from aiohttp import web

from radiofix.errors import UnavailableError
from radiofix.ingest.formats.format import Format, Reply
from radiofix.ingest.intake import MAX_BODY_BYTES, Intake, Payload
from radiofix.service.access import Access
from radiofix.service.clock import now_ms
from radiofix.service.probes import PROBE_PATHS, Probes

# FIND3's scanners and many gateways can be given a URL and nothing else.
_TOKEN_PATH = "/token/{token}"


def http_listener(
    formats: Iterable[Format], intake: Intake, host: str, port: int, token: str
) -> AbstractAsyncContextManager[str]:
    """Yields its URL."""
    posted = [each for each in formats if each.http_path]
    with_token = {_TOKEN_PATH + each.http_path: each for each in posted if token}
    access = Access(write_token=token, public=(*PROBE_PATHS, *with_token))

    async def take_with_token(format: Format, request: web.Request) -> web.Response:
        given = request.match_info["token"]
        if not (given.isascii() and hmac.compare_digest(given, token)):
            return _answer(format, 401, {"error": "The token in the path is wrong."})
        return await _take(intake, format, request)

    app = web.Application(middlewares=[access.middleware], client_max_size=MAX_BODY_BYTES + 1)
    app.add_routes(web.post(each.http_path, partial(_take, intake, each)) for each in posted)
    app.add_routes(web.post(path, partial(take_with_token, each)) for path, each in with_token.items())
    app.add_routes(Probes(intake.sink.metrics.registry, intake.sink.metrics.obstacles).routes())
    return access.listening(app, host, port)


async def _take(intake: Intake, format: Format, request: web.Request) -> web.Response:
    too_large = {"error": f"The body is over {MAX_BODY_BYTES >> 20} MiB. Send smaller batches."}
    if (request.content_length or 0) > MAX_BODY_BYTES:
        return _answer(format, 413, too_large)
    try:
        payload = Payload(format, f"http:{format.name}", await request.read(), now_ms())
    except web.HTTPRequestEntityTooLarge:
        return _answer(format, 413, too_large)
    except (web.RequestPayloadError, ConnectionError):
        return _answer(format, 400, {"error": "The body is cut short, or not encoded as its headers say."})
    try:
        await intake.deliver([payload])
    except UnavailableError as error:
        return _answer(format, 503, {"error": f"{error} Send them again."})

    rejects = sorted(payload.rejects)
    answer: Reply = {
        "accepted": payload.accepted,
        "ignored": payload.ignored,
        "rejected": [{"index": row, "reason": reason, "detail": detail} for row, reason, detail in rejects],
    }
    if not rejects:
        return _answer(format, 200, answer)
    total, first = payload.count, rejects[0]
    summary = f"{len(rejects)} of {total} messages were refused. At index {first.row}: " if total > 1 else ""
    answer["error"] = summary + first.detail
    if len(rejects) < total:
        return _answer(format, 207, answer)
    return _answer(format, 413 if all(each.reason == "too_large" for each in rejects) else 400, answer)


def _answer(format: Format, status: int, answer: Reply) -> web.Response:
    headers = {"Retry-After": "5"} if status == 503 else None
    return web.json_response(format.answer(answer), status=status, headers=headers)
