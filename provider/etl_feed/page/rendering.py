"""Templates, with every value escaped. Their addresses are relative, so they hold under any [api] base_url."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from etl_feed.engine.commands.status import span
from etl_feed.engine.model.places import LOCAL
from etl_feed.page.repair_plan import title_of
from etl_feed.page.tenants import Watched

_NOTHING = "\N{EN DASH}"
# Settings in backticks, and keys and fingerprints, in which I and l must not look alike.
_CODE = re.compile(r"(`[^`]+`|SHA256:[\w+/]+|\bAAAA[\w+/=]+)")


def render(template: str, **values: object) -> str:
    return _templates.get_template(f"{template}.html").render(now=datetime.now(UTC), **values)


def _address(view: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value or value is False}
    return f"./{view}?{urlencode(given, doseq=True)}".removesuffix("?")


def _tenant_address(view: str, watched: Watched, **query: object) -> str:
    return _address(view, feed=watched.expected.feed, tenant=watched.expected.tenant, dag=watched.dag_id, **query)


def _airflow_address(dag_id: str, dag_run_id: str | None = None) -> str:
    return f"../dags/{quote(dag_id, safe='')}" + (f"/runs/{quote(dag_run_id, safe='')}" if dag_run_id else "")


def _number(value: float | None) -> str:
    return _NOTHING if value is None else f"{value:,.0f}"


def _length(value: timedelta | float | None) -> str:
    if value is None:
        return _NOTHING
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    return f"{1000 * seconds:.0f} ms" if 0 <= seconds < 1 else span(timedelta(seconds=seconds))


def _prose(text: str) -> Markup:
    parts = _CODE.split(text)
    parts[1::2] = [Markup("<code>{}</code>").format(part.strip("`")) for part in parts[1::2]]
    return Markup().join(parts)


def _place(place: str) -> str:
    return "its folder in export_location" if place == LOCAL else place.removeprefix("mailto:")


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


_templates = Environment(
    loader=PackageLoader("etl_feed.page"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(address=_address, tenant_address=_tenant_address, airflow_address=_airflow_address)
_templates.filters.update(place=_place, repair_title=title_of)
_templates.filters.update(number=_number, length_of_time=_length, plural=_plural, prose=_prose)
