"""Guessing whether a column holds secrets, from its table's name, its own, and a sample of its values."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from etl_feed.engine.model import secret_names as names
from etl_feed.engine.model.columns import INTEGER_KINDS, Kind
from etl_feed.engine.model.secret_names import Hint
from etl_feed.engine.model.secret_values import are_random, names_a_secret, secret_inside

_NUMBERS = (*INTEGER_KINDS, Kind.DECIMAL)
_TEXTS = (Kind.TEXT, Kind.BYTES, Kind.JSON, Kind.ARRAY, Kind.UUID, Kind.OTHER)


@dataclass(frozen=True)
class Suspect:
    """A table. No reason that it gives quotes a value."""

    name: str
    kinds: Mapping[str, Kind]  # by column
    key: Collection[str]
    pointers: Collection[str]  # foreign keys, which are as secret as what they point to
    sample: Callable[[str], Collection[str]]  # a column's values, asked for only where the names leave it open

    def why_secret(self, column: str) -> str | None:
        if self.kinds[column] in _NUMBERS:
            is_secret = column not in self.pointers and names.is_secret_number(column, self.name)
            return "its name" if is_secret else None
        if self.kinds[column] not in _TEXTS:
            return None
        return self._by_names(column) or self._by_values(column) or self._by_neighbours(column)

    def _by_names(self, column: str) -> str | None:
        if names.hint(column, self.name) == Hint.SECRET:
            return "its name"
        if column in self.pointers:
            return None
        if names.may_hold_logins(column, self.name):
            return "settings may hold logins"
        if not names.holds_credentials(self.name, self.kinds):
            return None
        if list(self.key) == [column]:
            others = (name for name, kind in self.kinds.items() if name != column and kind in _TEXTS)
            is_harmless = names.words(column) in ("name", "email") or (
                names.describes(column) and not names.id_may_be_the_credential(self.name, others)
            )
        else:
            is_harmless = names.describes(column)
        return None if is_harmless else "its table's name"

    def _by_values(self, column: str) -> str | None:
        values, hint = self.sample(column), names.hint(column, self.name)
        if what := next(filter(None, map(secret_inside, values)), None):
            return f"it holds {what}"
        is_id = column in self.key and (hint == Hint.NONE or names.is_own_key(column, self.name))
        if is_id or column in self.pointers:
            return None  # many applications make random ids
        if hint == Hint.NONE and self.kinds[column] == Kind.OTHER:
            return None  # such as a geometry, whose text is hexadecimal
        if hint == Hint.LIKELY and not values:
            return "its name"
        return "its values look random" if are_random(values, hint) else None

    def _by_neighbours(self, column: str) -> str | None:
        """A setting's value is as secret as its name, and an audit trail's copy of a row as that row's table."""
        others = [name for name, kind in self.kinds.items() if kind == Kind.TEXT and name != column]
        for other in filter(names.is_setting_name, others if names.is_setting_value(column) else ()):
            if any(map(names_a_secret, self.sample(other))):
                return f"{other} names a secret in some rows"
        for other in filter(names.is_subject, others if names.is_copy_of_a_row(column) else ()):
            if any(len(table) <= 100 and names.holds_credentials(table, ()) for table in self.sample(other)):
                return f"{other} names a table of credentials in some rows"
        return None
