"""Writes the JSON Schema, and the tables of docs/feed-file.md, from the models.

python -m tests.engine.feed.reference
"""

import json
import re
from datetime import timedelta
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from etl_feed.engine.feed import (
    Feed,
    Job,
    Overrides,
    Reference,
    Table,
    Tenant,
    TenantsFrom,
    document,
    names,
    queried,
    sql,
    times,
)
from etl_feed.engine.feed.settings import Settings

ROOT = Path(__file__).parents[3]
SCHEMA = ROOT / "provider/etl_feed/feed.schema.json"
PAGE = ROOT / "docs/feed-file.md"


def any_case(words):
    spelt = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in words)
    return {"pattern": f"^({'|'.join(spelt)})$"}


class AsAnEditorSeesIt(GenerateJsonSchema):
    """An editor reads `42` as a number and `NO` as false, where we read text. It must not flag what we accept."""

    def str_schema(self, schema):
        return {"type": ["string", "number", "boolean"]}

    def bool_schema(self, schema):
        words = ["true", "false", "yes", "no", "y", "n", "t", "f", "on", "off", "1", "0"]
        return {"anyOf": [{"type": "boolean"}, {"enum": [0, 1]}, {"type": "string", **any_case(words)}]}

    def int_schema(self, schema):
        return {**super().int_schema(schema), "type": ["integer", "string"], "pattern": "^[0-9_]+$"}

    def literal_schema(self, schema):
        words = schema["expected"]
        blank = [{"enum": [None, ""]}] if "mssql" in words else []
        return {"anyOf": [{"enum": words}, {"type": "string", **any_case(words)}, *blank]}

    def list_schema(self, schema):
        several = super().list_schema(schema)
        return {"anyOf": [several, several["items"], {"type": "null"}]}

    def dict_schema(self, schema):
        return {**super().dict_schema(schema), "type": ["object", "null"]}

    def field_title_should_be_set(self, schema):
        return False


def json_schema():
    schema = Feed.model_json_schema(schema_generator=AsAnEditorSeesIt)
    for model, part in [(Feed, schema), *((model, schema["$defs"][model.__name__]) for model in (Tenant, Job))]:
        properties = part["properties"]
        if "csv_null" in properties:
            properties["csv_null"]["type"] = ["string", "number", "boolean", "null"]
        for name, field in model.model_fields.items():
            if model is Tenant or field.default is None:  # a tenant's default is the feed's setting
                properties[name].pop("default", None)
            elif isinstance(field.default, timedelta):
                properties[name]["default"] = minutes(field.default)
        properties |= {spelling: properties[name] for spelling, name in model.spellings.items()}
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", **schema}, indent=1) + "\n"


def minutes(span):
    return f"{span.days} days" if span.days else f"{span / timedelta(minutes=1):g} min"


def default_of(name, field):
    value = field.default
    if field.is_required():
        return "required"
    if name == "max_mail_size":
        return f"`{value / 10**6:g} MB`"
    if value in (None, "", [], {}):
        return ""
    return f"`{minutes(value) if isinstance(value, timedelta) else json.dumps(value).strip(chr(34))}`"


def choices_of(schema):
    words = [word for word in schema.get("enum", []) if word]
    return words or [word for option in schema.get("anyOf", []) for word in choices_of(option)]


def key_table(model, inherited=()):
    properties = model.model_json_schema()["properties"]
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for name, field in model.model_fields.items():
        if name not in inherited:
            key = "class" if name == "class_path" else name
            choices = ", ".join(f"`{word}`" for word in choices_of(properties[name]))
            meaning = field.description + (f" One of {choices}." if choices else "")
            rows.append(f"| `{key}` | {default_of(name, field)} | {meaning} |")
    return rows


def tables():
    limits = {
        "File size, also with aliases written out": f"{document.MAX_BYTES // 10**6} MB",
        "Keys and values, with aliases written out": f"{document.MAX_VALUES:,}",
        "Nesting": f"{document.MAX_DEPTH} levels",
        "Feed name, tenant id": f"{names.MAX_ID_LENGTH} characters",
        "Rows of `tenants_from`": f"{queried.MAX_TENANTS:,}",
        "Schema, table or column name": f"{sql.MAX_NAME_BYTES} bytes",
        "`to_file`, filled in": f"{names.MAX_FILE_NAME_BYTES} bytes",
        "Duration": f"{times.LONGEST_DURATION.days:,} days",
    }
    return {
        "feed": key_table(Feed, inherited=Settings.model_fields),
        "settings": key_table(Settings),
        "tenant": key_table(Tenant, inherited=Settings.model_fields),
        "tenants_from": key_table(TenantsFrom),
        "table": key_table(Table),
        "reference": key_table(Reference),
        "job": key_table(Job),
        "overrides": key_table(Overrides),
        "spellings": [
            "| Old | Ours |",
            "|---|---|",
            *(f"| `{old}` | `{new}` |" for old, new in Feed.spellings.items()),
        ],
        "limits": ["| What | At most |", "|---|---|", *(f"| {what} | {most} |" for what, most in limits.items())],
    }


def page():
    text = PAGE.read_text()
    for name, rows in tables().items():
        start = f"<!-- generated: {name} -->\n"
        before, rest = text.split(start)
        text = before + start + "".join(f"{row}\n" for row in rows) + re.sub(r"\A(\|.*\n)*", "", rest)
    return text


if __name__ == "__main__":
    SCHEMA.write_text(json_schema())
    PAGE.write_text(page())
