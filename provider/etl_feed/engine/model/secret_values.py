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
    r"|hooks\.(?:slack|zapier)\.com/\w|/(?:reset|invite|invitation|magic)[\w-]{0,12}/[\w-]{20}",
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
# In mails, logs and notes, the words before a value stand in for a field's name.
_ANNOUNCED = re.compile(
    r"(?:\b(?:(?:api|access|private|license)[ ]key|token|secret)(?:[ ](?:is|was|provided))?[:\s\"'`]{1,6}+"
    r"|://[\w./-]{0,100}?hooks?\b)(?P<value>[\w+/=.-]{16,300})",
    re.IGNORECASE,
)
_TOLD_PASSWORD = re.compile(r"\bpass(?:word|phrase)(?: is:?|:)\s{1,6}+(?=\S{0,40}\d)(?=\S{0,40}[a-z])\S{6}", re.I)
_CODE = re.compile(
    r"\b(?:(?:pass)?code|otp|pin)(?: is)?(?::|\s|\\n|<[^<>]{1,200}>){1,12}+\d{4,8}\b|\d{4} is your", re.I
)
_OF_A_LOGIN = re.compile(r"\b(?:(?:log|sign)[ -]?in|verif|recover|one.time|authenticat|reset|otp|2fa|security)", re.I)
_NO_SECRET = re.compile(r"null|nil|none|true|false|yes|no|[*x•]+|\[?(?:filtered|redacted)\]?|\$?\{.*|//.*", re.I)
_NUMBER = re.compile(r"-?[\d.]{1,12}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_TOKEN = re.compile(r"(?!/\w+/)[\w+/=:$|.-]{20,}+(?<!\.[a-z]{3})(?<!\.[a-z]{4})", re.ASCII)  # no path or file name
# The path of a stored file; or a PDF, PNG, JPEG, GIF, WebP, zip or SVG file in base64.
_FILE = re.compile(r"[\w-]++/[\w./-]{1,500}\.[a-z]{2,7}$|JVBERi|iVBORw|/9j/|R0lGOD|UklGR|UEsDB|PHN2Zy")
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
    if any(are_random([found["value"]], Hint.POSSIBLY) for found in _ANNOUNCED.finditer(value)):
        return "a token"
    if _TOLD_PASSWORD.search(value):
        return "a password"
    if _CODE.search(value) and _OF_A_LOGIN.search(value):
        return "a login code"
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
    others = (value for value in values if not _FILE.match(value))
    if name_says == Hint.NONE:
        return 4 * sum(bool(_TOKEN.fullmatch(value)) and _is_jumbled(value, 16) for value in others) >= len(values)
    return any(_UUID.search(value) or _is_jumbled(value, 12) for value in others)


def _is_jumbled(value: str, shortest: int) -> bool:
    runs = (run for run in _RUN.findall(value) if len(run) >= shortest)
    return any(len(run) < _SHORTEST_WORDS * len(_SYLLABLE.findall(run)) for run in runs)
