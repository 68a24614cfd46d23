"""Persons and their events, for the tests of rejects and orphans."""

from etl_feed.engine.sync import compare, limits, references

OPEN = "SELECT table_name, row_key, column_name, error_code FROM etl_feed.etl_reject WHERE is_open ORDER BY 1, 2"
EVENT = {"name": "event", "references": [{"columns": "person_id", "table": "person"}]}
PERSON = {"name": "person", "cursor": "at", "target_types": {"visits": "integer"}}


def with_people(rig):
    rig.source.execute(
        """CREATE TABLE person (id int PRIMARY KEY, visits bigint, at timestamptz DEFAULT now());
           CREATE TABLE event (id int PRIMARY KEY, person_id int, cause_id int REFERENCES event);
           INSERT INTO person VALUES (1, 1), (2, 2); INSERT INTO event VALUES (1, 1), (2, 2), (3, NULL)"""
    )
    rig.configure(EVENT, PERSON)
    return rig


def limit_rejects(monkeypatch, most):
    for module in compare, limits, references:
        monkeypatch.setattr(module, "MOST_REJECTS", most)


def enforce_references(rig):
    rig.run()
    rig.load()
    rig.receiver.execute(
        "ALTER TABLE event ADD FOREIGN KEY (person_id) REFERENCES person, ADD FOREIGN KEY (cause_id) REFERENCES event"
    )
