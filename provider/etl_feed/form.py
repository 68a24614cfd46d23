"""The trigger form, and reading what it, or any other trigger, put in a DAG run's conf."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from airflow.sdk import DAG, Param

from etl_feed.engine.feed import Overrides, parse_overrides
from etl_feed.engine.feed.values import DbType

_SECTION = "Changes for this run only"

# Text, since a switch that is off could not be told from one that nobody touched.
_YES_OR_NO = {"type": ["null", "string", "boolean"], "examples": ["yes", "no"]}


def override_params(tenants: Sequence[str] = ()) -> dict[str, Param]:
    """The one-run overrides, for a DAG's `params`. Fields that are left alone change nothing.

    :param tenants: the ids to offer as choices.
    """
    schemas: dict[str, dict[str, Any]] = {
        "incremental": _YES_OR_NO,
        "zip": _YES_OR_NO,
        "db_type": {"examples": list(get_args(get_args(DbType)[0]))},
        "tenants": {"type": ["null", "array", "string"], **({"examples": list(tenants)} if tenants else {})},
        "force_restart": {"type": "boolean", "default": False},
        "accept": {"type": "boolean", "default": False},
    }
    return {
        name: Param(
            title=field.title,
            description=_help(str(field.description), schemas.get(name), blank_keeps=field.default is None),
            section=_SECTION,
            **{"default": None, "type": ["null", "string"], **schemas.get(name, {})},
        )
        for name, field in Overrides.model_fields.items()
    }


def _help(description: str, schema: dict[str, Any] | None, *, blank_keeps: bool) -> str:
    choices = " Type yes or no." if schema is _YES_OR_NO else ""
    return description.replace("`", "") + choices + (" Blank keeps the feed's setting." if blank_keeps else "")


def read_overrides(dag: DAG, conf: Mapping[str, Any] | None) -> Overrides:
    """The DAG's own params are not ours, whatever their names. Only a DAG with our form refuses unknown keys."""
    foreign = {name for name in dag.params if dag.params.get_param(name).schema.get("section") != _SECTION}
    has_form = len(foreign) < len(dag.params)
    known = {*Overrides.model_fields, *Overrides.spellings}
    return parse_overrides(
        {key: value for key, value in (conf or {}).items() if key not in foreign and (has_form or key in known)}
    )
