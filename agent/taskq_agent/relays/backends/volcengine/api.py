"""Calls to Volcengine's ML Platform through its SDK, always with explicit keys."""

import configparser
import importlib
import json
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from taskq_agent.relays.calls import InDoubt, OverLimit, Unavailable
from taskq_protocol.errors import Refused, TaskqError
from taskq_protocol.host.spawning import importing
from taskq_protocol.messages.relays import Options
from taskq_protocol.values.text import decode_text

_SECONDS = 20.0
_CROWDED = r"Throttl|FlowLimit|RequestLimit|TooMany|QuotaExceed"
_BAD_KEYS = r"Signature|AccessKey|Credential|Token|InvalidTimestamp"
_SECRET_FIELDS = ("AccessKey", "SecretAccessKey", "RegistryToken")


class NotFound(Refused):
    """Volcengine has nothing with that id."""


class Keys(NamedTuple):
    access: str
    secret: str
    region: str


def find_keys(region: str | None) -> Keys:
    """With an empty key the SDK would search on its own, as far as a metadata service."""
    access, secret = (
        os.environ.get(f"VOLC_{name}KEY", "").strip() for name in ("ACCESS", "SECRET")
    )
    if not (access or secret):
        stored = _default_profile("credentials")
        access, secret = stored.get("access_key_id", ""), stored.get("secret_access_key", "")
    if not (access and secret):
        raise Unavailable(
            "there are no Volcengine keys",
            "set VOLC_ACCESSKEY and VOLC_SECRETKEY, or put them in ~/.volc/credentials",
        )
    region = region or os.environ.get("VOLC_REGION") or _default_profile("config").get("region")
    if not region:
        raise Unavailable("there is no Volcengine region", "set VOLC_REGION, or ~/.volc/config")
    return Keys(access, secret, region)


class Api:
    def __init__(self, keys: Keys, endpoint: str | None, options: Options) -> None:
        self.keys = keys
        self._secrets = [text for path, text in options.items() if _is_secret(path, options)]
        address = urlsplit(endpoint or "")
        if endpoint and (
            address.scheme not in ("http", "https") or not address.hostname or address.path[1:]
        ):
            raise Refused(f"the endpoint {endpoint!r} is not a URL", "write https://HOST[:PORT]")
        from urllib.request import proxy_bypass  # slow to import, and no other kind needs it

        os.environ["VOLCENGINE_ECS_METADATA_DISABLED"] = "true"
        if proxy_bypass(address.hostname or "open.volcengineapi.com"):  # the SDK ignores NO_PROXY
            for name in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
                os.environ.pop(name, None)
        self._core: Any = load_sdk("volcenginesdkcore")
        config = self._core.Configuration()
        config.ak, config.sk, config.region = keys
        config.auto_retry = False  # or one CreateJob can make four jobs
        config.connect_timeout = config.read_timeout = _SECONDS
        if os.path.isfile(trusted := os.environ.get("SSL_CERT_FILE", "")):
            config.ssl_ca_cert = trusted  # or the SDK trusts only the list that it comes with
        if endpoint:
            config.scheme, config.host = address.scheme, address.netloc
        self._api = self._core.UniversalApi(self._core.ApiClient(config))

    def call(self, action: str, body: dict[str, Any]) -> dict[str, Any]:
        info = self._core.UniversalInfo(
            "POST", "ml_platform", "2024-07-01", action, "application/json"
        )
        try:
            result = self._api.do_call(info, body)
        except self._core.rest.ApiException as error:
            failure = _failure(action, error.status, error.body, error.reason)
            raise type(failure)(self.censored(failure.message, body), failure.hint) from None
        except Exception as error:  # the SDK lets urllib3's errors through, and some of its own
            unsent = re.search("NewConnection|NameResolution|ConnectTimeout", repr(error))
            kind = Unavailable if unsent else InDoubt
            words = re.sub(r"<[^>]* at 0x\w+>[:,] ", "", self.censored(str(error)))
            raise kind(f"Volcengine did not answer {action}: {words}") from None
        return result if isinstance(result, dict) else {}

    def censored(self, text: str, body: object = None) -> str:
        """Volcengine may quote what it was sent, and its words go into the ledger."""
        secrets = {self.keys.access, self.keys.secret, *self._secrets, *_secrets_in(body)} - {""}
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


@cache
def load_sdk(module: str) -> Any:
    try:
        with importing():
            return importlib.import_module(module)
    except ImportError:
        raise Unavailable(
            "the agent lacks the Volcengine SDK",
            "in taskq's source folder, run: pip install '.[volcengine]'",
        ) from None


def _failure(action: str, status: int | None, body: str | None, reason: object) -> TaskqError:
    try:
        error = json.loads(body or "")["ResponseMetadata"]["Error"]
        code, words = error["Code"], f"{error['Code']}: {error.get('Message', '')}"
    except (ValueError, KeyError, TypeError):
        code = words = f"HTTP {status} {reason}"
    message = f"Volcengine answered {action} with {words}"
    if not status or status >= 500 or status == 408 or re.search("Internal|Timeout", code):
        return InDoubt(message)
    if status == 429 or re.search(_CROWDED, code):
        return OverLimit(message)
    # A parameter's keys, such as a registry's, are one job's, and must not hold up the others.
    if status == 401 or (re.search(_BAD_KEYS, code) and "Parameter" not in code):
        return Unavailable(message, "add the relay again with valid keys")
    return NotFound(message) if "NotFound" in code else Refused(message)


def _is_secret(path: str, options: Options) -> bool:
    """A private value as short as `1` would blot out other words."""
    is_private = options.get(path.removesuffix("Value") + "IsPrivate") == "true"
    return path.endswith(_SECRET_FIELDS) or (is_private and len(options[path]) >= 8)


def _secrets_in(node: object) -> Iterator[str]:
    if isinstance(node, dict):
        yield from filter(None, map(node.get, _SECRET_FIELDS))
        for inner in node.values():
            yield from _secrets_in(inner)


def _default_profile(name: str) -> dict[str, str]:
    path = Path.home() / ".volc" / name
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(decode_text(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, configparser.Error) as error:  # its text may quote a key
        raise Unavailable(f"cannot read {path}: {type(error).__name__}") from None
    section = dict(parser).get("default") or parser.defaults()
    return {key: value.strip("\"'") for key, value in section.items()}
