"""Tenants side by side under `run --jobs`, with fewer connections than jobs."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from sandbox.processes import run, wait_until
from sandbox.proxy import Proxy

HELD_UP, OTHERS = ("acme", "globex"), ("hooli", "initech", "umbrella")


def test_a_stalled_server_delays_only_its_own_tenants_and_gets_no_more_than_its_limit(rig, sshd):
    rig.source.execute("CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (1)")
    inboxes = {tenant: sshd.new_folder() for tenant in (*HELD_UP, *OTHERS)}
    tenants = [
        {"id": tenant, "sftp_conn_id": "stalled" if tenant in HELD_UP else "sftp", "remote_dir": str(inbox)}
        for tenant, inbox in inboxes.items()
    ]
    rig.configure({"name": "note", "shared": True}, tenants=tenants, sftp_timeout="1h")
    rig.configure(max_source_connections=1, max_sftp_connections=1)
    command = [sys.executable, "-m", "airflow", "etl-feed", "run", rig.feed_file(), "--jobs", len(HELD_UP)]

    with ThreadPoolExecutor() as threads, Proxy(sshd.port) as server:
        rig.connect("stalled", sshd.airflow_connection(port=server.port))
        server.stall()
        ended = threads.submit(run, command, env={**os.environ, "PYTHONDONTWRITEBYTECODE": ""})

        def only_the_stalled_are_left():
            return ended.done() or (server.connections and all(map(rig.watermark, OTHERS)))

        wait_until(only_the_stalled_are_left, "the other tenants", interval=0.3)
        assert not ended.done(), ended.result()
        assert not any(map(rig.watermark, HELD_UP))
        assert server.connections == 1

        server.resume()
        ended.result()

    assert [len(rig.manifests(inbox)) for inbox in inboxes.values()] == [1] * len(inboxes)
