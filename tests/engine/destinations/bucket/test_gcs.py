"""Google's own client library against a mock, written from its protocol. No server, and not Airflow's hook."""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from etl_feed.engine.commands.preview import check
from etl_feed.engine.destinations.bucket import uploading
from sandbox.processes import LOOPBACK

CHUNK = 256 * 1024  # all chunks but the last must be multiples of it


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body=None, **headers):
        content = json.dumps(body or {}).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    @property
    def key(self):
        return unquote(urlsplit(self.path).path.partition("/o/")[2])

    def do_POST(self):
        upload = {**json.loads(self.body()), **parse_qs(urlsplit(self.path).query), "content": b""}
        if "/b/data/" not in self.path:
            return self.answer(404)
        self.server.uploads.append(upload)
        return self.answer(200, Location=f"{self.server.url}/{len(self.server.uploads) - 1}")

    def do_PUT(self):
        upload, block = self.server.uploads[int(self.path[1:])], self.body()
        start, total = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", self.headers["Content-Range"]).groups()
        upload["content"] = upload["content"][: int(start)] + block
        if len(upload["content"]) < int(total):
            return self.answer(400 if len(block) % CHUNK else 308, Range=f"bytes=0-{len(upload['content']) - 1}")
        if upload["name"] in self.server.objects and upload.get("ifGenerationMatch") == ["0"]:
            return self.answer(412)
        self.server.objects[upload["name"]] = upload
        return self.answer(200)

    def do_GET(self):
        if not self.key:  # this login may not list
            return self.answer(403)
        found = self.server.objects.get(self.key)
        return self.answer(*(200, {"size": len(found["content"]), "metadata": found["metadata"]}) if found else (404,))

    def do_DELETE(self):
        self.answer(200 if self.server.objects.pop(self.key, None) else 404)

    def log_message(self, *_):
        pass


@pytest.fixture
def objects(rig, monkeypatch):
    monkeypatch.setenv("NO_GCE_CHECK", "true")  # never ask a cloud's metadata address
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        server.url, server.uploads, server.objects = f"http://{LOOPBACK}:{server.server_port}", [], {}
        threading.Thread(target=server.serve_forever, daemon=True).start()

        class Hook:
            def __init__(self, conn_id):
                self.endpoint = self.get_connection(conn_id).extra_dejson["endpoint"]

            def get_conn(self):
                return Client("test", AnonymousCredentials(), client_options={"api_endpoint": self.endpoint})

        monkeypatch.setitem(sys.modules, "airflow.providers.google.cloud.hooks.gcs", SimpleNamespace(GCSHook=Hook))
        rig.connect("gcs", json.dumps({"conn_type": "google_cloud_platform", "extra": {"endpoint": server.url}}))
        rig.source.execute("CREATE TABLE note AS SELECT 1 AS id, repeat('x', 600000) AS body")
        settings = {"destination": "gs://data/in", "destination_conn_id": "gcs", "to_file": "daily.sql"}
        rig.configure({"name": "note", "key": "id"}, tenants=[{"id": "acme"}], **settings)
        yield server.objects
        server.shutdown()


def test_a_file_in_several_chunks_arrives_and_is_not_overwritten(rig, objects, monkeypatch):
    monkeypatch.setattr(uploading, "BLOCK_SIZE", CHUNK)
    assert (check(rig.access()).problems, objects) == ([], {})
    rig.run()
    assert rig.fail().error.code == "name_taken"
    for key, found in objects.items():
        (rig.inbox / key.removeprefix("in/")).write_bytes(found["content"])
    rig.assert_equal("note")


def test_a_wrong_bucket_fails_in_preflight(rig, objects):
    rig.configure(destination="gs://other")
    outcome = rig.fail()
    assert (outcome.step, "There is no bucket other" in str(outcome.error)) == ("preflight", True)
