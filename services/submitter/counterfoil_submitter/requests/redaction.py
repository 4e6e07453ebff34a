"""Redacts credentials from a request that is stored: a webhook's token, a presigned URL's signature.

Each is replaced by a mark made of a few digits of its hash. So a reply that repeats one can be redacted
later, with nothing kept but the mark.
"""

import re
from collections.abc import Callable, Collection

from counterfoil.identity import digest_of_bytes, short
from counterfoil_submitter.requests.json_bodies import map_values

Replace = Callable[[str], str]

_MARK = re.compile(r"\[removed-[0-9a-f]{8}\]")
_NAMES = r"token|secret|password|passwd|api_?key|access_?key|secret_?key|credentials?|authorization|cookie"
_SECRET_FIELD = re.compile(rf"(?:{_NAMES})$", re.IGNORECASE)
_SECRET_PARAMETER = re.compile(rf"{_NAMES}|signature|hmac|jwt|^(?:sig|key|auth|code|pwd)$", re.IGNORECASE)
# The whole of such an address is often its credential.
_WEBHOOK_FIELD = re.compile(r"webhook|callback|notif", re.IGNORECASE)
_URL = re.compile(
    r"(?P<scheme>https?://)(?:(?P<user>[^\s/?#\"'<>]+)@)?(?P<host>[^\s/?#\"'<>]+)(?P<rest>[^\s\"'<>]*)"
)
_PARAMETER = re.compile(r"(?<=[?&#;])([^=&#;?]{1,100})=([^&#]+)")
_KNOWN_TOKEN = re.compile(r"\b(?:hf_|r8_|gh[pousr]_|xox[abp]-|sk-|AIza)[A-Za-z0-9_-]{20,}")
_WORD = re.compile(r"[\w.~+%-]{8,}=*")
# A shorter value of a field such as `trigger_token` is a word, and no credential.
_MIN_SECRET_LENGTH = 8


def _mark_of(secret: str) -> str:
    return f"[removed-{short(digest_of_bytes(secret.encode(errors='replace')), 8)}]"


def _in_url(url: re.Match[str], is_webhook: bool, replace: Replace) -> str:
    def in_parameter(pair: re.Match[str]) -> str:
        is_secret = _SECRET_PARAMETER.search(pair[1].replace("-", "_"))
        return f"{pair[1]}={replace(pair[2])}" if is_secret else pair[0]

    rest = _PARAMETER.sub(in_parameter, url["rest"])
    if is_webhook and len(url["rest"]) > 1:
        rest = rest[0] + replace(url["rest"][1:])
    return url["scheme"] + (f"{replace(url['user'])}@" if url["user"] else "") + url["host"] + rest


def _in_text(text: str, field: str, replace: Replace) -> str:
    name = field.replace("-", "_")
    if _SECRET_FIELD.search(name) and (len(text) >= _MIN_SECRET_LENGTH or "passw" in name.lower()):
        return replace(text)
    is_webhook = bool(_WEBHOOK_FIELD.search(name))
    text = _URL.sub(lambda url: _in_url(url, is_webhook, replace), text)
    return _KNOWN_TOKEN.sub(lambda token: replace(token[0]), text)


def _each_text(value: object, change: Callable[[str, str], str], field: str = "") -> object:
    def changed(each: object, name: str) -> object:
        # A string that stays is the same object, since a reply's files are found by identity.
        return text if isinstance(each, str) and (text := change(each, name)) != each else each

    return map_values(value, changed, field)


def without_secrets(value: object, field: str = "") -> tuple[object, set[str]]:
    """A request's fields without their credentials, and the marks that stand for those."""
    marks = set()

    def replace(secret: str) -> str:
        if _MARK.fullmatch(secret):
            return secret
        marks.add(mark := _mark_of(secret))
        return mark

    return _each_text(value, lambda text, name: _in_text(text, name, replace), field), marks


def without_echoed_secrets(value: object, marks: Collection[str]) -> object:
    """A reply without its request's credentials. The provider's own, as in an output's link, stay."""

    def replace(text: str) -> str:
        return mark if (mark := _mark_of(text)) in marks else text

    def clean(text: str, field: str) -> str:
        return _WORD.sub(lambda word: replace(word[0]), _in_text(replace(text), field, replace))

    return _each_text(value, clean) if marks else value
