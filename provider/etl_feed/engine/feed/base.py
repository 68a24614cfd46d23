"""What all models share: old spellings, blank values, suggestions, and errors that people can read."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, ClassVar, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator
from pydantic.fields import FieldInfo

from etl_feed.engine.feed.problems import InvalidSettings, Problem, describe, quoted, suggestion

_inside_a_model = ContextVar("inside_a_model", default=False)

# Not an array such as '{{1,2},{3,4}}', a pattern such as '{%}', or Go's {{.Name}}.
_JINJA = re.compile(
    r"\{\{-?\s*+[A-Za-z_]\w*+(?:[\s.|(\[][^{}]{0,200})?\}\}|\{%-?\s*+(?:if|for|set)\s[^{}]{0,200}%\}", re.ASCII
)
_READ_BY_OTHERS = ("job", "tables", "tenants", "tenants_from", "references", "arguments")  # models, and a job's class

_EXPECTED = {
    "bool": "true or false",
    "int": "a whole number",
    "string": "one piece of text; if it starts with { or [, or holds ': ', put it in quotes",
    "list": "a list",
    "dict": "`name: value` pairs",
    "model": "`key: value` pairs",
}


class _Refused(ValueError):
    """Carries a nested model's problems up through pydantic."""

    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems


class Model(BaseModel):
    """Raises `FeedError`, not pydantic's `ValidationError`, however it is built."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    spellings: ClassVar[Mapping[str, str]] = {}  # another accepted key -> its field

    def _problems(self) -> Iterable[Problem]:
        """What is wrong between fields that are each valid."""
        return ()

    @classmethod
    def _unknown_key(cls, key: str) -> str:
        known = [*cls.model_fields, *cls.spellings]
        return "unknown key; " + suggestion(key, known, otherwise="remove it, or see the feed file reference")

    @classmethod
    def _complete(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Fill in what follows from other values, before they are validated."""
        return values

    @model_validator(mode="wrap")
    @classmethod
    def _validate(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(data, cls):
            return data
        nested = _inside_a_model.get()
        token = _inside_a_model.set(True)
        problems: list[Problem] = []
        try:
            model = handler(cls._complete(cls._by_field(data, problems)) if isinstance(data, Mapping) else data)
            # An unknown key may be the very setting that the rules would then ask for.
            problems = problems or list(model._problems())
        except ValidationError as error:
            told = {problem.path for problem in problems}
            problems += [problem for problem in _translate(error) if problem.path not in told]
        finally:
            _inside_a_model.reset(token)
        if not problems:
            return model
        if nested:
            raise _Refused(problems)
        raise InvalidSettings(describe(problems, cls._subject(data)), problems)

    @classmethod
    def _subject(cls, data: Any) -> str:
        name = data.get("name", data.get("id")) if isinstance(data, Mapping) else None
        return cls.__name__ if name is None else f"{cls.__name__} {quoted(name)}"

    @classmethod
    def _by_field(cls, data: Mapping[Any, Any], problems: list[Problem]) -> dict[str, Any]:
        fields = cls.model_fields
        values: dict[str, Any] = {}
        written: dict[str, str] = {}
        for key, value in data.items():
            name = cls.spellings.get(key, key)
            if name not in fields:
                problems.append(Problem((str(key),), cls._unknown_key(str(key))))
            elif name in written:
                problems.append(Problem((key,), f"is the same setting as `{written[name]}`; keep one of them"))
            else:
                written[name] = key
                values[name] = _blank(fields[name], value) if is_blank(value) else value
                if name not in _READ_BY_OTHERS and (template := _jinja_in(value)):
                    why = f"holds {quoted(template)}, but Jinja is never rendered in a feed's settings; write the value"
                    problems.append(Problem((key,), why))
        return values


def _jinja_in(value: object) -> str | None:
    texts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    return next((found[0] for text in texts if isinstance(text, str) and (found := _JINJA.search(text))), None)


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _blank(field: FieldInfo, value: str | None) -> object:
    """A blank is "none" where a field has such a value; elsewhere the field's own type judges it."""
    container = get_origin(field.annotation)
    if container in (list, dict):
        return container()
    return None if type(None) in get_args(field.annotation) else value


def _translate(error: ValidationError) -> Iterator[Problem]:
    for detail in error.errors(include_url=False):
        path = tuple(step for step in detail["loc"] if step != "[key]")
        kind, cause = detail["type"], detail.get("ctx", {}).get("error")
        expected = _EXPECTED.get(kind.partition("_")[0])
        if isinstance(cause, _Refused):
            yield from (problem.under(*path) for problem in cause.problems)
        elif kind == "value_error":
            yield Problem(path, str(cause))
        elif kind == "missing":
            yield Problem(path, "is required")
        elif is_blank(detail["input"]):
            yield Problem(path, "is blank; give it a value, or remove it")
        elif expected:
            yield Problem(path, f"must be {expected}")
        else:
            yield Problem(path, detail["msg"].replace("Input should", "must", 1))
