import pytest


def test_verify_prints_the_load_order_and_fails_on_a_fault(cli, rig):
    rig.run(), rig.run()
    first, second = rig.delivered()
    order = f"Load in this order (expenses for acme):\n  1  {first.name}\n"
    assert cli("verify", rig.inbox).out == f"{order}  2  {second.name}\n\nOK: 2 files, no fault.\n"

    second.write_text("cut")
    (rig.inbox / "\x1b[2Jnotes").touch()
    out = cli("verify", rig.inbox, status=1).out
    assert out.startswith(f"{order}\nDo not load yet")
    assert f"FAULT: expenses for acme, sequence 2: {second.name} has 3 bytes" in out
    assert "Note: \\x1b[2Jnotes is in no manifest" in out
    assert "Cannot read the folder" in cli("verify", first, status=2).err


@pytest.mark.parametrize("store", ["s3", "azurite"])
def test_verify_and_download_for_a_bucket(cli, rig, request, store):
    server = request.getfixturevalue(store)
    bucket = server.new_bucket()
    url = f"{server.scheme}://{bucket}/in"
    for login in "writer", "reader":
        rig.connect(login, server.airflow_connection(login))
    rig.configure(tenants=[{"id": "acme", "value": 1}], destination=url, destination_conn_id="writer")
    rig.configure(to_file="{sequence}.sql")
    rig.run(), rig.run()
    server.put(bucket, "in/done/0.sql.manifest.json", b"damaged")
    assert cli("verify", url, "--conn-id", "reader").out.endswith("  1  1.sql\n  2  2.sql\n\nOK: 2 files, no fault.\n")
    cli("download", rig.feed_file(), "--sequence", 2, "--to", rig.folder)
    content = server.files(bucket, "in/")["2.sql"]
    assert (rig.folder / "2.sql").read_bytes() == content

    server.put(bucket, "in/2.sql", content.swapcase())
    assert "2.sql differs from its checksum" in cli("verify", url, "--conn-id", "reader", status=1).out
    assert "may not list or read" in cli("verify", url, "--conn-id", "writer", status=2).err
    assert "--conn-id" in cli("verify", url, status=2).err
