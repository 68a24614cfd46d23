import re

from etl_feed.engine.feed import load_feed

SHOP = """
    DROP TABLE item;
    CREATE TABLE company (id int PRIMARY KEY);
    CREATE TABLE country (id int PRIMARY KEY);
    CREATE TABLE address (id int PRIMARY KEY, country_id int REFERENCES country);
    CREATE TABLE "order" (id int PRIMARY KEY, tenant_id int REFERENCES company, address_id int REFERENCES address,
                          api_token text, token_count int, created_at timestamptz, updated_at timestamptz);
    CREATE TABLE "Order Line" ("order" int NOT NULL REFERENCES "order", n int NOT NULL, UNIQUE ("order", n));
    CREATE TABLE remark (o int, n int, FOREIGN KEY (o, n) REFERENCES "Order Line" ("order", n));
    CREATE TABLE event (id int, tenant_id int, PRIMARY KEY (tenant_id, id)) PARTITION BY HASH (tenant_id);
    CREATE TABLE event_all PARTITION OF event FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE TABLE diary (id int PRIMARY KEY, country_id int REFERENCES country);
    CREATE SCHEMA old;
    CREATE TABLE old.event (id int PRIMARY KEY, tenant_id int);
    INSERT INTO company VALUES (1), (2);
    INSERT INTO country VALUES (1), (2), (3);
    INSERT INTO address VALUES (1, 1), (2, 2), (3, 3);
    INSERT INTO "order" VALUES (1, 1, 1, 'secret'), (2, 2, 2, 'secret');
    INSERT INTO "Order Line" VALUES (1, 1), (2, 2);
    INSERT INTO remark VALUES (1, 1), (2, 2);
    INSERT INTO event VALUES (1, 1), (2, 2);
    INSERT INTO old.event VALUES (1, 1), (2, 2);
    INSERT INTO diary VALUES (1, 1);
"""


def test_the_file_runs_unedited_and_gives_a_tenant_only_its_rows(cli, rig, init, tmp_path):
    rig.source.execute(SHOP)
    path = tmp_path / "shop.yaml"

    said = init().out

    assert "tenant_id is a guess" in said
    assert "nothing says whose their rows are: public.diary." in said
    tables = {table.target: table for table in load_feed(path).tables}
    assert not any(table.shared for table in tables.values())
    assert (tables["order"].cursor, tables["order"].exclude) == ("updated_at", ["api_token"])
    assert tables["Order Line"].key == ["order", "n"]
    assert (tables["remark"].key, tables["remark"].append_only) == (None, False)

    cli("run", path, "--tenant", "tenant_2")
    rig.receiver.psql(*rig.delivered(rig.exports / "tenant_2/etl"))
    firsts = {target: [row[0] for row in rig.receiver.query(f'TABLE "{target}"')] for target in tables}
    assert firsts == {
        target: [2]
        for target in ("company", "country", "address", "order", "Order Line", "remark", "public_event", "old_event")
    }

    path.write_text(path.read_text().replace("  # - name", "  - name").replace("  #   ", "    "))
    assert "public.diary cannot be read" in cli("check", path, status=1).out


def test_the_file_gives_check_nothing_to_warn_of_and_names_parents_that_may_be_absent(cli, rig, init, tmp_path):
    rig.source.execute(SHOP + "DROP TABLE remark")
    rig.source.execute('CREATE TABLE refund (id int PRIMARY KEY, a int REFERENCES "order", b int REFERENCES company)')
    init()
    assert cli("check", tmp_path / "shop.yaml", "--output", "json").tenants["tenant_1"]["warnings"] == []
    entries = re.split("- name: ", re.sub(r"\n[ #]+", " ", (tmp_path / "shop.yaml").read_text()))
    named = {entry.split()[0]: found[1] for entry in entries if (found := re.search("to rows of (.*) that", entry))}
    assert named == {"public.refund": "company", "public.diary": "country"}


def test_names_and_values_stay_text(cli, rig, init, tmp_path):
    values = ["NO", "007", "7", "null", "Acme", "acme", "O'Neil: {x} #1", "roll_up", "Ünï", "1e3", "2026-01-01"]
    rig.source.execute('CREATE SCHEMA "a.b"; CREATE TABLE "a.b"."x: ""y"" #z" ("on" int PRIMARY KEY, "Org Key" text)')
    rig.source.execute('INSERT INTO "a.b"."x: ""y"" #z" SELECT n, v FROM unnest(%s) WITH ORDINALITY t (v, n)', [values])

    init("--schema", "a.b", "--tenant-column", "org key")

    assert sorted(tenant.value for tenant in load_feed(tmp_path / "shop.yaml").tenants) == sorted(values)
    found = cli("run", tmp_path / "shop.yaml", "--dry-run", "--output", "json").tenants
    assert [tenant["tables"][0]["rows"] for tenant in found.values()] == [1] * len(values)


def test_one_tenant_gets_all_only_if_asked_or_told(cli, rig, init, tmp_path):
    assert init("--single-tenant", "--output", "json").json["tenants"] == ["main"]
    assert "Would send 3 rows" in cli("run", tmp_path / "shop.yaml", "--dry-run").out

    rig.source.execute("ALTER TABLE item DROP tenant_id")
    assert "one tenant gets all rows" in init(name="other.yaml").out


def test_many_tenants_come_with_a_hint_and_have_a_limit(rig, init, tmp_path):
    rig.source.execute("INSERT INTO item SELECT 10 + n, n FROM generate_series(1, 30) n")
    assert "All 30 values of the tenant column are tenants" in init(name="some.yaml").out

    rig.source.execute("INSERT INTO item SELECT 100 + n, n FROM generate_series(1, 1001) n")
    assert "Only the first 1,000" in init().out
    assert len(load_feed(tmp_path / "shop.yaml").tenants) == 1000


def test_refusals_write_nothing(rig, init, tmp_path):
    assert "Did you mean tenant_id?" in init("--tenant-column", "tenantid", status=2).err
    assert "Did you mean public?" in init("--schema", "pubic", status=2).err
    assert "Cannot write" in init(name="absent/shop.yaml", status=1).err
    rig.connect("source", rig.source.as_new_role().airflow_connection())
    assert "Grant it SELECT" in init(status=2).err
    assert not (tmp_path / "shop.yaml").exists()

    (tmp_path / "shop.yaml").write_text("mine")
    assert "exists" in init(status=2).err
    assert (tmp_path / "shop.yaml").read_text() == "mine"


def test_a_table_of_tenants_becomes_a_query_whose_ids_do_not_change(cli, rig, init, tmp_path):
    rig.source.execute(
        """CREATE TABLE tenants (id int PRIMARY KEY, name text, slug text);
           INSERT INTO tenants VALUES (1, 'Acme Inc.', 'acme'), (2, 'Café Müller', 'cafe')"""
    )
    assert init("--output", "json").json["tenants"] == ["acme", "cafe"]
    rig.source.execute("INSERT INTO tenants VALUES (3, 'Hooli', 'hooli'); INSERT INTO item VALUES (9, 3)")
    found = cli("run", tmp_path / "shop.yaml", "--output", "json").tenants
    assert {tenant: found[tenant]["tables"][0]["rows"] for tenant in found} == {"acme": 2, "cafe": 1, "hooli": 1}

    rig.source.execute("UPDATE tenants SET slug = NULL WHERE id = 3")
    assert init("--output", "json", name="no_slug.yaml").json["tenants"] == ["tenant_1", "tenant_2", "tenant_3"]


def test_schemas_with_the_same_tables_are_tenants(cli, rig, init, tmp_path):
    def add(schema, rows):
        rig.source.execute(
            f"""CREATE SCHEMA "{schema}"; CREATE TABLE "{schema}".item (id int PRIMARY KEY, customer_id int);
                CREATE TABLE "{schema}"."Note" (id int PRIMARY KEY, password text);
                INSERT INTO "{schema}".item SELECT generate_series(1, {rows})"""
        )

    add("acme", 1)
    add("Big Co", 2)
    rig.source.execute('CREATE SCHEMA audit; CREATE TABLE audit."Note" (id int PRIMARY KEY)')
    assert "2 schemas have the same tables" in init().out
    add("hooli", 3)

    found = cli("run", tmp_path / "shop.yaml", "--output", "json").tenants
    rows = {tenant: {table["name"]: table["rows"] for table in found[tenant]["tables"]} for tenant in found}
    assert rows == {name: {"Note": 0, "item": count} for name, count in (("Big_Co", 2), ("acme", 1), ("hooli", 3))}
    assert [table.exclude for table in load_feed(tmp_path / "shop.yaml").tables] == [["password"], []]


def test_two_spellings_of_a_value_are_one_tenant(cli, rig, init, tmp_path):
    rig.source.execute(
        """CREATE EXTENSION citext; DROP TABLE item;
           CREATE TABLE a (tenant citext PRIMARY KEY); INSERT INTO a VALUES ('Acme');
           CREATE TABLE b (tenant citext PRIMARY KEY); INSERT INTO b VALUES ('ACME'), ('globex')"""
    )
    assert init("--output", "json").json["tenants"] == ["acme", "globex"]
    cli("run", tmp_path / "shop.yaml")


def test_only_a_stamp_of_the_whole_row_is_a_cursor(rig, init, tmp_path):
    stamps = ["updatedAt", "last_update", "date_modified", "write_date", "LastModifiedUtc"]
    others = "created_at timestamptz, password_changed_at timestamptz, exchange_date date, next_update timestamptz"
    rig.source.execute(f"DROP TABLE item; CREATE TABLE unstamped ({others})")
    for number, stamp in enumerate(stamps):
        rig.source.execute(f'CREATE TABLE t{number} ({others}, "{stamp}" timestamp)')
    init()
    assert [table.cursor for table in load_feed(tmp_path / "shop.yaml").tables] == [*stamps, None]


def test_it_says_when_a_tenants_rows_point_to_rows_with_no_tenant(rig, init):
    rig.source.execute(
        """CREATE TABLE category (id int PRIMARY KEY, tenant_id int, parent int REFERENCES category);
           INSERT INTO category VALUES (1, NULL, NULL), (2, NULL, 1), (3, 1, NULL);
           ALTER TABLE item ADD category_id int DEFAULT 3 REFERENCES category"""
    )
    assert "NULL" not in init(name="before.yaml").out
    rig.source.execute("UPDATE item SET category_id = 1 WHERE id = 1")
    [note] = [line for line in init().out.splitlines() if "no tenant (NULL)" in line]
    assert note.endswith(": public.item.category_id to public.category.")


def test_a_row_whose_optional_owner_is_null_goes_to_the_tenant_that_points_to_it(cli, rig, init, tmp_path):
    rig.source.execute(
        """DROP TABLE item; CREATE TABLE sender (id int PRIMARY KEY, tenant_id int NOT NULL);
           CREATE TABLE style (id int PRIMARY KEY, sender_id int REFERENCES sender);
           CREATE TABLE team (id int PRIMARY KEY, tenant_id int NOT NULL, style_id int NOT NULL REFERENCES style);
           INSERT INTO sender VALUES (1, 1), (2, 2);
           INSERT INTO style VALUES (1, 1), (2, 2), (3, NULL), (4, NULL), (5, NULL);
           INSERT INTO team VALUES (1, 1, 3), (2, 2, 4), (3, 2, 1)"""
    )
    assert "no tenant (NULL)" not in init().out
    cli("run", tmp_path / "shop.yaml", "--tenant", "tenant_2")
    rig.receiver.psql(*rig.delivered(rig.exports / "tenant_2/etl"))
    assert rig.receiver.query("SELECT id FROM style ORDER BY id") == [(2,), (4,)]


def test_tables_that_would_not_run_or_would_go_to_the_wrong_tenant_are_left_out(cli, rig, init, tmp_path):
    reader = rig.source.as_new_role()
    rig.source.execute(
        f"""CREATE TABLE company (id int PRIMARY KEY); INSERT INTO company VALUES (1), (2);
            ALTER TABLE item ADD FOREIGN KEY (tenant_id) REFERENCES company;
            CREATE TABLE building (id int PRIMARY KEY, tenant_id int REFERENCES company);
            CREATE TABLE renter (id int PRIMARY KEY);
            CREATE TABLE lease (id int PRIMARY KEY, tenant_id int REFERENCES renter);
            CREATE TABLE azure (id int PRIMARY KEY, tenant_id uuid);
            CREATE TABLE guarded (id int PRIMARY KEY, tenant_id int, note text);
            ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
            GRANT SELECT ON ALL TABLES IN SCHEMA public TO {reader.user}"""
    )
    rig.connect("source", reader.airflow_connection())
    said = init().out
    assert "means something else: public.azure, public.lease." in said
    assert "lacks BYPASSRLS: public.guarded." in said
    cli("run", tmp_path / "shop.yaml")


def test_columns_that_the_role_may_not_read_are_left_out(cli, init, rig, tmp_path):
    reader = rig.source.as_new_role()
    rig.source.execute(
        f"""CREATE TABLE staff (id int PRIMARY KEY, tenant_id int, title text, salary int);
            INSERT INTO staff VALUES (1, 1, 'clerk', 9);
            GRANT SELECT (id, tenant_id, title) ON staff TO {reader.user}"""
    )
    rig.connect("source", reader.airflow_connection())
    assert "No column looks secret" in init().out
    assert "This role may not read salary." in (tmp_path / "shop.yaml").read_text()
    assert "1 row" in cli("run", tmp_path / "shop.yaml").out


def test_a_column_without_values_is_not_taken_for_the_tenants(rig, init, tmp_path):
    rig.source.execute(
        """DROP TABLE item; CREATE TABLE sale (id int PRIMARY KEY, tenant_id int, company_id int);
           INSERT INTO sale VALUES (1, NULL, 7)"""
    )
    assert "No row has a value in tenant_id" in init().out
    assert load_feed(tmp_path / "shop.yaml").tenant_column == "company_id"
