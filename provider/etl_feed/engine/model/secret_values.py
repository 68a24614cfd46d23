"""Whether values look like keys, tokens or password hashes, or have such things inside."""

import re
from base64 import b64decode
from collections.abc import Collection
from contextlib import suppress

from etl_feed.engine.model.secret_names import Hint, hint, is_secret_number, is_setting_name

_SHAPES = {
    "a private key": r"PRIVATE KEY(?: BLOCK)?-----|PuTTY-User-Key-File|AGE-SECRET-KEY-",
    "a password hash": r"\$(?:2[abxy]?|[156y]|apr1|argon2\w{1,2}|scrypt|pbkdf2[\w-]{0,9})\$\S{16}|\$[PHS]\$[\w./]{31}"
    r"|\b(?:pbkdf2|scrypt|bcrypt|argon2|SCRAM-SHA-)[\w-]{0,9}[$:]\S{16}|\{S?(?:SHA|MD5)\d{0,3}\}\S{16}",
    "a URL with a password": r"://[^\s/:@\"]{0,200}:[^\s/\"]{1,200}@|://\w{20,200}@",
    "a token": r"\beyJ[\w-]{8,2000}\.[\w-]{2}|\b(?:Bearer|Basic) (?=[a-zA-Z]{0,40}[a-z][A-Z]|\S{0,40}\d)[\w+/.=-]{12}"
    r"|\b(?:[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|shp(?:at|ss)_|ya29\.)[\w-]{10}"
    r"|\b(?:sk-|SG\.|AIza|gAAAAA)(?=\S{0,40}[A-Z0-9])[\w.-]{30}|\bA[KS]IA[A-Z0-9]{16}\b"
    r"|hooks\.slack\.com/\w|discord(?:app)?\.com/api/webhooks/|/(?:reset|invite|invitation|magic)[\w-]{0,12}/[\w-]{20}",
}
_COMPILED_SHAPES = {what: re.compile(pattern) for what, pattern in _SHAPES.items()}
# One pattern for JSON (also cut short, or inside a string), XML, YAML, hstore, query strings and connection strings.
# Bare text counts only up to a delimiter, so that "your password: click here" is prose.
_FIELD = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,80}+)
        (?= \\{0,3}["']?[ ]?(?:=>|[:=]|;s:\d+:)\s{0,20}+
            (?: \\{0,3}["'](?P<quoted>[^"'\\]{1,600}+)
              | (?P<nested>[\[{])\s{0,20}+[\\"'\[{\d]
              | (?P<bare>[^\s"'\\,;&\[\]{}<>]{1,600}+)(?:(?=[,;&}\r\n"]|\\n|[ ]\w{1,40}=)|$) )
          | >(?P<element>[^<\s]{1,600}+)</(?P=name)> )""",
    re.VERBOSE,
)
_NO_SECRET = re.compile(r"null|nil|none|true|false|yes|no|[*x•]+|\[?(?:filtered|redacted)\]?|\$?\{.*|//.*", re.I)
_NUMBER = re.compile(r"-?[\d.]{1,12}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_TOKEN = re.compile(r"(?!/\w+/)[\w+/=:$|.-]{20,512}(?<!\.[a-z]{3})(?<!\.[a-z]{4})", re.ASCII)  # no path or file name
_BASE64 = re.compile(r"[A-Za-z0-9+/]{24,}={0,2}")
_RUN = re.compile(r"[A-Za-z0-9]{12,}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_SHORTEST_WORDS = 3.5  # random text changes between digits, small letters and capitals sooner than this


def secret_inside(value: str) -> str | None:
    """What kind of secret the value is or holds, under any name."""
    if _BASE64.fullmatch(value):
        with suppress(ValueError):
            value = b64decode(value).decode()
    for what, shape in _COMPILED_SHAPES.items():
        if shape.search(value):
            return what
    has_values = "value" in value.lower()
    return "a secret field" if any(_is_secret(field, has_values) for field in _FIELD.finditer(value)) else None


def _is_secret(field: re.Match[str], has_values: bool) -> bool:
    name, value = field["name"], field["quoted"] or field["bare"] or field["element"]
    if field["nested"]:
        return hint(name) == Hint.SECRET and not name.lower().endswith("tokens")  # counts, or else judged inside
    if _NO_SECRET.fullmatch(value):
        return False
    if _NUMBER.fullmatch(value):
        return is_secret_number(name)
    if has_values and is_setting_name(name) and names_a_secret(value):  # {"name": "SMTP_PASSWORD", "value": ...}
        return True
    return hint(name) == Hint.SECRET or are_random([value], hint(name))


def names_a_secret(value: str) -> bool:
    """Whether a value is the name of a secret setting."""
    return len(value) <= 100 and value.count(" ") < 3 and hint(value) in (Hint.SECRET, Hint.LIKELY)


def are_random(values: Collection[str], name_says: Hint) -> bool:
    """The more the name suggests a secret, the less it takes."""
    if name_says == Hint.ORDINARY or not values:
        return False
    if name_says == Hint.NONE:
        return 4 * sum(bool(_TOKEN.fullmatch(value)) and _is_jumbled(value, 16) for value in values) >= len(values)
    return any(_UUID.search(value) or _is_jumbled(value, 12) for value in values)


def _is_jumbled(value: str, shortest: int) -> bool:
    runs = (run for run in _RUN.findall(value) if len(run) >= shortest)
    return any(len(run) < _SHORTEST_WORDS * len(_SYLLABLE.findall(run)) for run in runs)
