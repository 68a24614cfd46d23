"""What a name says of the values that go by it, however it is spelled."""

import re
from collections.abc import Collection, Iterable
from enum import Enum, auto
from functools import lru_cache


class Hint(Enum):
    SECRET = auto()  # whatever the values are
    LIKELY = auto()  # unless there are values, and none is random
    POSSIBLY = auto()  # if a value is random, or has a random part
    NONE = auto()  # if many values are random
    ORDINARY = auto()  # an id or a checksum, which is random and no secret


def _ending(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|_)(?:{'|'.join(words.split())})s?$")


_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|\d+")
_PURPOSES = (
    "access|activation|auth|authori[sz]ation|backup|confirm|confirmation|device|invite|invitation|license|licence|login"
    "|magic|mfa|2_?fa|two_?factor|one_?time|pairing|recovery|(?<!p)reset|scratch|security|unlock|verify|verification"
)
_KEY_USES = (
    "admin|aes|api|app|application|cipher|client|consumer|crypto?|deploy|(?:de|en)cryption|enc|host|master|priv|private"
    "|rsa|server|service|session|shared|sign|signature|signing|ssh|ssl|stream|tls|webhook|write"
)
# The first group is found inside other words too, since names such as `userpassword` have no gaps.
_SECRET = re.compile(
    r"pass_?(?:word|wd|wort|phrase|code|hash)|kennwort|contrasen|mot_?de_?passe|secret(?!ar)|token(?!i[sz])|credential"
    r"|api_?key|priv(?:ate)?_?key|hmac|cipher_?text|(?<!un)encrypted|mnemonic|(?:seed|recovery)_?phrase|key_?store"
    r"|card_?num|security_?(?:answer|stamp)|code_?verifier|conn(?:ection)?_?str|key_?(?:hash|digest|material|data|pair)"
    rf"|(?:{_PURPOSES})_?(?:code|key|hash|digest)s?(?:_|$)|(?:^|_)(?:(?:{_KEY_USES})_?keys?"
    r"|pwd?|pswd|senha|salt|pepper|[th]?otp|jwt|bearer|cv[vc]|psk|dsn|creds|crypted|pkcs|pfx)(?:_|$)"
    r"|(?:^|_)(?:(?<!boarding_)(?:user|db|smtp)?pass|pin|auth|authori[sz]ation|cookies?)"
    r"(?:_?(?:hash|digest|data|header|enc)|_code)?$"
    r"|(?:^|_)(?:session_?data|(?:mfa|2_?fa|factor)_?seed)$"
)
_SECRET_NUMBER = _ending(rf"pin [th]?otp cv[vc] password secret card_?number (?:{_PURPOSES}|pass|pin|otp|sms)_?code")
# These say something about a secret, and are not the secret.
_ABOUT = _ending(
    "id type kind name label title description status state count total usage used limit length size cost price at on"
    " date time expiry expiration expire ttl version algorithm alg method mode scope prefix policy format enabled"
    " required provider source endpoint url uri link symbol address email by reason role permission last_?4 last_?four"
    " (?:input|output|prompt|completion|total|max|cached|reasoning)_?tokens"
)
_ORDINARY = _ending(
    r"(?<!session_)id [ug]uid [cu]ulid cuid ulid gid arn ref reference number no checksum digest hash sha(?:_\d+)?"
    r" md_5 crc(?:_\d+)? etag fingerprint commit revision version path file file_?name address sku barcode iban by"
    " (?:sort|order|partition|foreign|primary|natural|business|surrogate|unique|idempotency|dedup[a-z]*|cache|lookup"
    "|group|grouping|row|object|storage|s_3|file|blob|image|translation|i_18_n|locale|routing|pub|public|tenant)_?key"
)
_KEY = re.compile(r"(?<!mon)(?<!tur)(?<!hoc)keys?$")
_POSSIBLY = _ending(
    "key nonce sid challenge (?:web_?hook|callback|invite|invitation|reset|magic|login|share)_?(?:url|uri|link)"
)
_ADDRESS = _ending("url uri endpoint")
# These take their meaning from their table: `invite.code`, `card.number`.
_BARE = re.compile("(?:code|key|hash|digest|number|url|link)s?")
_CREDENTIAL_TABLE = _ending(
    "[a-z]*token [a-z]*secret [a-z]*credential [a-z]*password passkey keyring keychain vault jwk [th]?otp mfa 2_?fa"
    rf" two_?factor (?:{_KEY_USES}|{_PURPOSES}|gpg|pgp)_?key (?:{_PURPOSES})_?code (?:magic|share|login)_?link ^key"
    " password_?(?:reset|history|histories) (?:otp|mfa|totp)_?(?:device|factor) verification"
    " (?:user|auth|login|admin|web|django)_?session"
)
_SESSION_TABLE = _ending("session")
_OF_A_LOGIN = re.compile(r"expir|token|(?:^|_)(?:ip|agent|sid|sess|data|payload)(?:_|$)")
_SETTINGS_TABLE = _ending("setting config configuration env (?:env|environment|ci)_?var(?:iable)? ^variable")
_SERVICE_TABLE = re.compile(
    "transport|integration|connect(?:ion|or)|provider|gateway|web_?hook|smtp|oauth|sso|saml|ldap|data_?source"
)
_SETTINGS = _ending("config configuration setting option param parameter header extra")
_SETTING_NAME = _ending("key name setting option param parameter variable property attribute field")
_SETTING_VALUE = re.compile(r"(?:^|_)(?:val|values?)(?:_|$)|^(?:data|content)$")
_HOLDS_THE_CREDENTIAL = _ending("value key code hash digest")
_NEVER_SHOWN_AS_ID = _ending("credential password passkey vault device factor")
_SUBJECT = _ending("type table table_?name model entity")
_COPY_OF_A_ROW = re.compile(r"(?:^|_)(?:object|before|after|old|new|changes?|diff|snapshot|data|record)(?:_|$)")


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """`twoFactorBackupCodes2` is `two_factor_backup_codes_2`."""
    return "_".join(_WORD.findall(name)).lower()


@lru_cache(maxsize=4096)
def hint(name: str, table: str = "") -> Hint:
    spelled = words(name)
    stem = spelled.rstrip("_0123456789")
    if table and _BARE.fullmatch(stem) and (full := hint(_in_full(stem, table))) in (Hint.SECRET, Hint.POSSIBLY):
        return full
    if _SECRET.search(stem) and not _ABOUT.search(spelled):
        return Hint.SECRET
    if _ADDRESS.search(stem) and "hook" in table.lower():
        return Hint.POSSIBLY
    if _ORDINARY.search(spelled):
        return Hint.ORDINARY
    if _KEY.search(stem) and not _BARE.fullmatch(stem):
        return Hint.LIKELY
    return Hint.POSSIBLY if _POSSIBLY.search(stem) or _SECRET.search(stem) else Hint.NONE


def is_secret_number(name: str, table: str = "") -> bool:
    """`pin` is, and `input_tokens` is not."""
    spelled = words(name)
    return bool(_SECRET_NUMBER.search(_in_full(spelled, table) if _BARE.fullmatch(spelled) else spelled))


def _in_full(bare: str, table: str) -> str:
    return f"{words(table).removesuffix('s')}_{bare}"


def describes(name: str) -> bool:
    return bool(_ABOUT.search(words(name))) and not re.search("(?:session_id|url|uri|link)$", words(name))


def holds_credentials(table: str, columns: Collection[str]) -> bool:
    """A table of sessions may be a conference's, so its columns decide."""
    if _SESSION_TABLE.search(words(table)) and any(_OF_A_LOGIN.search(words(name)) for name in columns):
        return True
    return bool(_CREDENTIAL_TABLE.search(words(table)))


def id_may_be_the_credential(table: str, other_columns: Iterable[str]) -> bool:
    """In a table of credentials. A session's id is often the cookie itself, unless another column holds that."""
    return not _NEVER_SHOWN_AS_ID.search(words(table)) and not any(
        hint(name) == Hint.SECRET or _HOLDS_THE_CREDENTIAL.search(words(name)) for name in other_columns
    )


def is_own_key(name: str, table: str) -> bool:
    """`dim_customer.customer_key`, which warehouses make by hashing."""
    return f"_{words(table).removesuffix('s')}_key".endswith(f"_{words(name)}") and "_" in words(name)


def is_subject(name: str) -> bool:
    """In an audit trail, the column that says which table a row is about."""
    return bool(_SUBJECT.search(words(name)))


def is_copy_of_a_row(name: str) -> bool:
    return bool(_COPY_OF_A_ROW.search(words(name))) and hint(name) != Hint.ORDINARY and not describes(name)


def may_hold_logins(name: str, table: str) -> bool:
    """Settings, which gain a password on the day when someone types one in."""
    if _SETTINGS_TABLE.search(words(table)) and is_setting_value(name):
        return True
    return bool(_SERVICE_TABLE.search(words(table)) and _SETTINGS.search(words(name)))


def is_setting_name(name: str) -> bool:
    return bool(_SETTING_NAME.search(words(name)))


def is_setting_value(name: str) -> bool:
    return bool(_SETTING_VALUE.search(words(name))) and not describes(name)
