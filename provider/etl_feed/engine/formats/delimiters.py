"""Which words can end a statement for each dialect's client. The feed models import this, so it stays light."""

import re

# sqlcmd and isql take any word with -c, and then act on every line that starts with it.
_WORDS_THAT_START_A_LINE = (
    "alter|and|begin|commit|create|declare|delete|drop|ed|else|end|exec|execute|exit|from|if|insert|merge|on|primary"
    "|quit|reset|rollback|select|set|throw|union|update|using|values|vi|when|where"
)
_BATCH_SEPARATOR = (
    rf"(?!(?:{_WORDS_THAT_START_A_LINE})$)[a-z][a-z_]{{1,15}}|[;/]",
    "GO, ';', '/' or a word of 2 to 16 letters that is not an SQL keyword or a client command",
)
_USABLE = {
    "mssql": _BATCH_SEPARATOR,
    "sybase": _BATCH_SEPARATOR,
    "oracle": ("[;/]", "';' or '/'"),
    "db2": ("go|[;@%~/]{1,2}", "GO, or one or two of the characters ; @ % ~ /"),
    "postgres": (";", "';'"),
    "mysql": (r";|//|\$\$", "';', '//' or '$$'"),
    "sqlite": ("go|[;/]", "';', '/' or GO"),
}


def default_delimiter(db_type: str) -> str:
    return "GO" if db_type in ("mssql", "sybase") else ";"


def delimiter_problem(db_type: str, delimiter: str) -> str | None:
    """Why the dialect's client cannot use this delimiter, or None if it can."""
    pattern, choices = _USABLE[db_type]
    if re.fullmatch(pattern, delimiter, re.IGNORECASE | re.ASCII):
        return None
    return f"the {db_type} client cannot end a statement with {delimiter!r}; use {choices}"
