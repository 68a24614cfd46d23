"""The trigger form, and reading what it, or any other trigger, put in a DAG run's conf."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from airflow.sdk import DAG, Param

from etl_feed.engine.feed import Overrides, parse_overrides
from etl_feed.engine.feed.overrides import NOT_SETTINGS
from etl_feed.engine.feed.values import DbType
from etl_feed.engine.model.errors import FeedError

SECTION = "Changes for this run only"
BACKFILL_BOX = "Override parameters on existing runs"  # Airflow's own label

# Text, since a switch that is off could not be told from one that nobody touched.
_YES_OR_NO = {"type": ["null", "string", "boolean"], "examples": ["yes", "no"]}
_IN_A_BACKFILL = " In a backfill, each run's interval takes its place."
_HINTS = {
    "tenants": f' Put commas between them. In a backfill, tick "{BACKFILL_BOX}" above, or Airflow drops these fields.',
    "start_date": _IN_A_BACKFILL,
    "end_date": _IN_A_BACKFILL,
    "incremental": " Type yes or no.",
    "zip": " Type yes or no.",
    **dict.fromkeys(["accept", "resend_from", "rewind_to"], " It needs Tenants, and is done once, even if cleared."),
}


def override_params(tenants: Sequence[str] = ()) -> dict[str, Param]:
    """The one-run overrides, for a DAG's `params`. Fields that are left alone change nothing.

    :param tenants: the ids to offer as suggestions.
    """
    schemas: dict[str, dict[str, Any]] = {
        "incremental": _YES_OR_NO,
        "zip": _YES_OR_NO,
        "db_type": {"examples": list(get_args(get_args(DbType)[0]))},
        # The UI goes by the first type. Its picker for arrays forgets what was typed but not picked: all would run.
        "tenants": {"type": ["null", "string", "array"], "examples": list(tenants)},
        "force_restart": {"type": "boolean", "default": False},
        "accept": {"type": "boolean", "default": False},
        "resend_from": {"type": ["null", "string", "integer"]},
        "rewind_tables": {"type": ["null", "string", "array"]},
        "replace": {"type": "boolean", "default": False},
    }
    fields = {"tenants": Overrides.model_fields["tenants"], **Overrides.model_fields}  # who comes before what
    return {
        name: Param(
            title=field.title,
            description=_help(name, str(field.description), blank_keeps=name not in NOT_SETTINGS),
            section=SECTION,
            **{"default": None, "type": ["null", "string"], **schemas.get(name, {})},
        )
        for name, field in fields.items()
    }


def _help(name: str, description: str, *, blank_keeps: bool) -> str:
    blank = " Blank keeps the feed's setting." if blank_keeps else ""
    return description.replace("`", "") + _HINTS.get(name, "") + blank


def read_overrides(dag: DAG, conf: Mapping[str, Any] | None) -> Overrides:
    overrides = parse_overrides(_ours(dag, conf))
    for name in ("accept", "resend_from", "rewind_to"):
        if getattr(overrides, name) and not overrides.tenants:
            raise FeedError(f"This run: `{name}` must not reach every tenant by an oversight. Name them in `tenants`.")
    return overrides


def read_tenants(dag: DAG, conf: Mapping[str, Any] | None) -> Overrides:
    """Only whom the run is for, so that a slip in another field fails nobody else."""
    return parse_overrides({key: value for key, value in _ours(dag, conf).items() if key in ("tenants", "only_feed")})


def _ours(dag: DAG, conf: Mapping[str, Any] | None) -> dict[str, Any]:
    """The DAG's own params are not ours, whatever their names. Only a DAG with our form refuses unknown keys."""
    foreign = {name for name in dag.params if dag.params.get_param(name).schema.get("section") != SECTION}
    has_form = len(foreign) < len(dag.params)
    known = {*Overrides.model_fields, *Overrides.spellings}
    return {key: value for key, value in (conf or {}).items() if key not in foreign and (has_form or key in known)}
