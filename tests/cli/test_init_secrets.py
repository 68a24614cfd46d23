"""What `init` writes is run unread, and the delivered bytes are searched for every credential."""

import re
from dataclasses import replace

from etl_feed.engine.feed import load_feed

# Every credential holds "hunter2", which tells the guess nothing.
APPLICATION = """
    DROP TABLE item;
    CREATE TABLE org (id int PRIMARY KEY, slug text, hmac_key text, "privateKey" bytea);
    INSERT INTO org VALUES (1, 'acme', 'hunter2', 'hunter2');
    CREATE TABLE api_keys (id uuid PRIMARY KEY, org_id int REFERENCES org, name text, value text);
    INSERT INTO api_keys VALUES (md5('a')::uuid, 1, 'build server', 'hunter2');
    CREATE TABLE "User" (id int PRIMARY KEY, org_id int REFERENCES org, "twoFactorBackupCodes" text[], legacy text);
    INSERT INTO "User" VALUES (1, 1, '{hunter2}', '$2b$12$hunter2hunter2hunter2');
    CREATE TABLE mail_transport (id int PRIMARY KEY, org_id int REFERENCES org, config jsonb);
    INSERT INTO mail_transport VALUES (1, 1, '{"login": ["me", "hunter2"]}');
    CREATE TABLE job (id int PRIMARY KEY, org_id int REFERENCES org, payload json, origin text);
    INSERT INTO job SELECT n, 1, json_build_object('n', n), 'https://a.example/' || n FROM generate_series(1, 3000) n;
    INSERT INTO job VALUES (0, 1, '{"steps": [{"headers": {"X-Api-Key": "hunter2"}}]}', 'https://me:hunter2@a.example');
    CREATE TABLE org_meta (org_id int REFERENCES org, key text, value text, PRIMARY KEY (org_id, key));
    INSERT INTO org_meta VALUES (1, 'colour', 'red'), (1, 'smtp.password', 'hunter2');
    CREATE TABLE outbox (id int PRIMARY KEY, org_id int REFERENCES org, body text);
    INSERT INTO outbox VALUES (1, 1, 'Welcome. Your password is hunter2');
    CREATE TABLE versions (id int PRIMARY KEY, org_id int REFERENCES org, item_type text, object jsonb);
    INSERT INTO versions VALUES (1, 1, 'ApiKey', '{"value": "hunter2"}');
    CREATE TABLE sessions (id text PRIMARY KEY, user_id int NOT NULL REFERENCES "User", expires_at date);
    INSERT INTO sessions VALUES ('hunter2', 1);
    CREATE TABLE invite (code text PRIMARY KEY, org_id int REFERENCES org, email text NOT NULL UNIQUE);
    INSERT INTO invite VALUES ('hunter2', 1, 'new@acme.example');
    CREATE TABLE message (
        id text PRIMARY KEY, org_id int REFERENCES org, api_key_id uuid REFERENCES api_keys,
        reply_to text REFERENCES message, sort_key text, content_hash text, input_tokens int, usage jsonb,
        written_in text REFERENCES sessions
    );
    INSERT INTO message
    VALUES (md5('b'), 1, md5('a')::uuid, md5('b'), 'a0', md5('c'), 12, '{"total_tokens": 30}', 'hunter2');
"""
WITHHELD = """User.twoFactorBackupCodes User.legacy api_keys.value invite.code job.payload job.origin
    mail_transport.config message.written_in org.hmac_key org.privateKey org_meta.value outbox.body
    versions.object sessions"""
CREDENTIAL = re.compile(b"hunter2|" + b"hunter2".hex().encode())


def run_and_read(cli, rig, path):
    cli("run", path)
    return b"".join(file.read_bytes() for file in rig.delivered(rig.exports / "acme/etl"))


def test_no_credential_is_delivered_and_all_else_is(cli, rig, init, tmp_path):
    rig.source.execute(APPLICATION)
    path = tmp_path / "shop.yaml"

    said = init("--output", "json")

    assert not CREDENTIAL.search(run_and_read(cli, rig, path))
    assert not CREDENTIAL.search((said.out + said.err + path.read_text()).encode())
    assert said.json["withheld"] == [f"public.{name}" for name in WITHHELD.split()]
    assert f"{', '.join(said.json['withheld'])}. This is a guess" in " ".join(said.json["notes"])
    rig.receiver.psql(*rig.delivered(rig.exports / "acme/etl"))
    for query in (
        "SELECT id, api_key_id, reply_to, sort_key, content_hash, input_tokens, usage FROM message",
        "SELECT id, name FROM api_keys",
        "SELECT email FROM invite",
    ):
        assert rig.receiver.query(query) == rig.source.query(query)


def test_a_person_lets_a_column_or_a_table_in(cli, rig, init, tmp_path):
    rig.source.execute(APPLICATION)
    path = tmp_path / "shop.yaml"
    init()
    path.write_text(path.read_text().replace("exclude: [config]", ""))
    assert len(CREDENTIAL.findall(run_and_read(cli, rig, path))) == 1
    path.write_text(path.read_text().replace("  # - name", "  - name").replace("  #   ", "    "))
    assert load_feed(path).tables[-1].name == "public.sessions"


def test_text_that_is_not_utf8_is_sampled_too(rig, init):
    rig.source.execute("CREATE DATABASE old_app TEMPLATE template0 ENCODING 'SQL_ASCII'")
    old = replace(rig.source, name="old_app")
    try:
        old.execute(r"CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1, E'pwd=caf\xe9')")
        rig.connect("source", old.airflow_connection())
        assert init("--output", "json").json["withheld"] == ["public.t.note"]
    finally:
        rig.source.execute("DROP DATABASE old_app WITH (FORCE)")


def test_a_database_of_nothing_but_secrets_gives_no_file(rig, init):
    rig.source.execute("DROP TABLE item; CREATE TABLE login (token text PRIMARY KEY)")
    assert "these look secret: public.login" in init(status=2).err
