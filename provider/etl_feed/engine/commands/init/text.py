"""A proposal as a commented feed file."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from textwrap import wrap
from typing import Any

import yaml

from etl_feed.engine.commands.init.proposal import Proposal
from etl_feed.engine.commands.init.tables import ProposedTable

_TEMPLATE = """\
# Read this through, then try it with `airflow etl-feed check` and `airflow etl-feed run --dry-run`.
{notes}
name: {name}
schedule: "0 2 * * *"  # every night at two, in UTC unless you set `timezone`

source_conn_id: {source_conn_id}  # needs only SELECT
ledger_conn_id: {ledger_conn_id}  # must be writable: the schema etl_feed is made there
export_location: {export_location}

incremental: true  # after the first file, send only what has changed
db_type: {db_type}  # the receivers' database; a tenant may set its own
zip: true
# alert_email: on-call@sender.example
{tenant_column}

# A table's key is its primary key. Its `cursor` serves runs with dates; changes are found without it.
tables:
{tables}

{tenants}
"""
_LISTED = """\
# To deliver, replace `local_only: true` with the like of `sftp_conn_id: acme_sftp, remote_dir: /inbox`.
# Each tenant needs a folder of its own. If it has run before that, `check` says how to send what stayed here.
tenants:
{}"""
_QUERIED = """\
# Every run asks this query, so a new customer needs no edit. Each column is a tenant's setting, such as `paused`.
tenants_from:
  query: {}
# To deliver, remove the next line, and have the query give each tenant's `sftp_conn_id` and `remote_dir`.
# If a tenant has run before that, `check` says how to send what stayed here.
local_only: true"""
_UNDECIDED = (
    "Nothing says whose the rows of the next tables are. To send one, mend its `where`; "
    "or, if every tenant may see all its rows, put `shared: true` in its place."
)
_SECRET = "The next tables cannot be sent without a column that looks secret, such as their key."


def feed_file_text(
    proposal: Proposal, *, name: str, source_conn_id: str, ledger_conn_id: str, export_location: Path, db_type: str
) -> str:
    tables = [line for table in proposal.tables for line in _entry(table)]
    for heading, left_out in ((_UNDECIDED, proposal.undecided), (_SECRET, proposal.secret)):
        if left_out:
            tables += ["", *_comment(heading, "  ")]
            tables += [f"  # {line[2:]}" for table in left_out for line in _entry(table)]
    tenants = [f"id: {_scalar(tenant)}, value: {_scalar(value)}" for tenant, value in proposal.tenants.items()]
    listed = "\n".join(f"  - {{{tenant}, local_only: true}}" for tenant in tenants or ["id: main"])
    column = proposal.tenant_column
    return _TEMPLATE.format(
        notes="".join(f"{line}\n" for note in proposal.notes for line in _comment(note)),
        name=_scalar(name),
        source_conn_id=_scalar(source_conn_id),
        ledger_conn_id=_scalar(ledger_conn_id),
        export_location=_scalar(str(export_location)),
        db_type=db_type,
        tenant_column=f"tenant_column: {_scalar(column)}" if column else "# tenant_column: tenant_id",
        tables="\n".join(tables),
        tenants=_QUERIED.format(_block(proposal.query.sql)) if proposal.query else _LISTED.format(listed),
    )


def _entry(table: ProposedTable) -> Iterator[str]:
    settings = dict(table.settings)
    yield f"  - name: {_scalar(settings.pop('name'))}"
    yield from _comment(" ".join(table.remarks), "    ")
    for key, value in settings.items():
        if key == "where" and value.replace("\n", "").isprintable():
            yield "    where: |-"
            yield from (f"      {line}" for line in value.split("\n"))
        else:
            yield f"    {key}: {_scalar(value)}"


def _block(sql: str) -> str:
    return "\n    ".join(["|-", *sql.split("\n")]) if sql.replace("\n", "").isprintable() else _scalar(sql)


def _scalar(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_scalar, value))}]"
    if value is True:
        return "true"
    # Bare only if every YAML reader gives the same text back.
    if re.fullmatch(r"[1-9][0-9]{0,14}|0|[A-Za-z_/][\w./-]*", value) and str(yaml.safe_load(value)) == value:
        return str(value)
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=sys.maxsize).strip()


def _comment(text: str, indent: str = "") -> list[str]:
    printable = "".join(character if character.isprintable() else "?" for character in text)
    return wrap(printable, 118, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
