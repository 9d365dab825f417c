"""Records behind a Schema Registry's prefix: a zero byte, a schema's id in four, and then Avro or JSON."""

import time
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import fastavro
import msgspec

from radiofix.errors import RadiofixError, UnavailableError
from radiofix.kafka.https import ask
from radiofix.kafka.records import Fault, Record
from radiofix.settings import Settings, variable
from radiofix.signals.wire import MAX_MESSAGE_BYTES

REGISTRY = "schema registry"  # as a dependency in a `Status`
_PREFIX_BYTES = 5
_MOST_SCHEMAS = 1_000
_MOST_NEW_AT_ONCE = 100  # binary junk that starts with a zero byte names a new schema each time
_UNKNOWN_FOR_S = 10
_SETTING = variable("schema_registry")


class _Reference(msgspec.Struct):
    subject: str
    version: int


class _Entry(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[_Reference] = []


class _Schema(NamedTuple):
    """JSON, unless it has an Avro schema or an objection."""

    avro: Any = None
    objection: str = ""
    until_s: float = float("inf")


class Registry:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._schemas: dict[bytes, _Schema] = {}  # by prefix
        with suppress(ValueError):
            url = urlsplit(settings.schema_registry)
            self._url = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl().rstrip("/")
            self._login = (unquote(url.username), unquote(url.password or "")) if url.username else None
            if not self._url or (url.scheme in ("http", "https") and url.hostname):
                return
        raise RadiofixError(f"{_SETTING} must be http[s]://[user:password@]host[:port].")

    async def unwrap(self, records: Sequence[Record]) -> None:
        """Turns prefixed values into plain JSON, in place. One that cannot be read gets a `fault`.

        While the registry is away this raises UnavailableError, and may be called again.
        """
        looked_up = 0
        for record in [record for record in records if record.value and not record.value[0]]:
            value = record.value or b""
            schema = self._schemas.get(prefix := value[:_PREFIX_BYTES])
            if schema is None or time.monotonic() > schema.until_s:
                looked_up += 1
                schema = await self._look_up(prefix, may_ask=looked_up <= _MOST_NEW_AT_ONCE)
            try:
                record.value = _as_json(value, schema)
            except ValueError as error:
                record.value, record.fault = None, Fault("not_json", str(error), value)

    async def _look_up(self, prefix: bytes, may_ask: bool) -> _Schema:
        number = int.from_bytes(prefix)
        if not self._url or len(prefix) < _PREFIX_BYTES:
            return _Schema()
        if not may_ask:
            return _Schema(objection=f"too many records name unknown schemas, such as {number}")
        try:
            entry = await self._get(f"schemas/ids/{number}")
            if entry.schema_type not in ("AVRO", "JSON"):
                raise ValueError(f"it is {entry.schema_type}, not Avro or JSON")
            schema = _Schema(await self._parse(entry, {}) if entry.schema_type == "AVRO" else None)
        except UnavailableError:
            raise
        except Exception as error:  # fastavro raises many kinds
            objection = f"schema {number} cannot be used: {error}"
            schema = _Schema(objection=objection, until_s=time.monotonic() + _UNKNOWN_FOR_S)
        if len(self._schemas) >= _MOST_SCHEMAS:
            self._schemas = {key: each for key, each in self._schemas.items() if not each.objection}
        self._schemas[prefix] = schema
        return schema

    async def _parse(self, entry: _Entry, named: dict[str, Any]) -> Any:
        for each in entry.references:
            path = f"subjects/{quote(each.subject, safe='')}/versions/{each.version}"
            if path not in named:
                named[path] = {}
                await self._parse(await self._get(path), named)
        return fastavro.parse_schema(msgspec.json.decode(entry.schema), named)

    async def _get(self, path: str) -> _Entry:
        """Only the registry's own "not found" refuses a record. Any other trouble would refuse them all."""
        try:
            status, body = await ask(self._settings, f"{self._url}/{path}", self._login)
        except OSError as error:
            raise UnavailableError(f"Cannot reach the registry in {_SETTING} ({error}).") from None
        if status == 404 and b"4040" in body:  # 40401, 40402 and 40403: no such subject, version or schema
            raise ValueError("the registry does not have it")
        try:
            return msgspec.json.decode(body, type=_Entry)
        except ValueError:
            remedy = f"Check the address, user and password in {_SETTING}."
            raise UnavailableError(f"The registry gives no schema (status {status}). {remedy}") from None


def _as_json(value: bytes, schema: _Schema) -> bytes:
    body = value[_PREFIX_BYTES:]
    if schema.objection:
        raise ValueError(schema.objection)
    if schema.avro is None:
        if not body.lstrip().startswith(b"{"):
            raise ValueError(f"no JSON follows the Schema Registry's prefix; for Avro, set {_SETTING}")
        return body
    if len(body) > MAX_MESSAGE_BYTES:
        raise ValueError(f"the Avro record is over {MAX_MESSAGE_BYTES} bytes")
    try:
        return msgspec.json.encode(fastavro.schemaless_reader(BytesIO(body), schema.avro, None))
    except Exception as error:  # fastavro raises many kinds
        raise ValueError(f"the record does not fit its Avro schema ({type(error).__name__})") from None
