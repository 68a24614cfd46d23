"""Reading the page as Airflow's API server serves it."""

import html
import json
import re
import shlex
from contextlib import contextmanager
from urllib.parse import parse_qsl


def text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def rows(response, table):
    """The text of each cell in the body of a table."""
    assert response.status_code == 200, response.text
    body = re.search(rf'<table id="{table}".*?<tbody>(.*?)</tbody>', response.text, re.DOTALL)
    lines = re.findall(r"<tr.*?</tr>", body[1] if body else "", re.DOTALL)
    return [[text(cell) for cell in re.findall(r"<t[dh]\b.*?</t[dh]>", line, re.DOTALL)] for line in lines]


def tenants(site, user="admin", **filters):
    return [" ".join(row[:2]) for row in rows(site.get("", user, **filters), "tenants")]


def commands(response):
    return [shlex.split(html.unescape(found)) for found in re.findall('"command"><code>(.*?)<', response.text)]


def buttons(response):
    """Each one's label, and the overrides in its address."""
    found = re.findall(r'<a class="button[^"]*" href="./repair\?(.*?)">(.*?)<', response.text)
    asked = [(label, dict(parse_qsl(html.unescape(query)))) for query, label in found]
    return [(label, {key: query[key] for key in query.keys() - {"feed", "tenant", "dag"}}) for label, query in asked]


def calls(response):
    return json.loads(html.unescape(re.search('data-calls="(.*?)"', response.text)[1]))


def run_page(site, tenant, position=-1):
    return site.get("run", feed="expenses", tenant=tenant, id=site.run_ids("expenses", tenant)[position])


@contextmanager
def changed(database, change, undo):
    database.execute(change)
    try:
        yield
    finally:
        database.execute(undo)
