"""What a bucket gets when things go wrong. test_every_kind.py has what it shares with the other destinations."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from etl_feed.engine.destinations.bucket import uploading
from etl_feed.engine.destinations.bucket.azure import AzureUpload
from etl_feed.engine.destinations.bucket.s3 import S3Upload
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.model.errors import Cancelled, EtlFeedError
from etl_feed.engine.run.attempt import RunAttempt
from sandbox.processes import PATIENCE
from sandbox.proxy import Proxy

FIRST, SECOND = ["1.sql", "1.sql.manifest.json"], ["2.sql", "2.sql.manifest.json"]
logins = pytest.mark.parametrize("login", ["owner", "writer"])


@pytest.fixture
def at_finish(monkeypatch):
    """Has `act(finish)` take the place of the request that makes an object: of the nth from now, once."""

    def install(act, nth=1):
        calls = iter(range(1, 1000))
        for kind in S3Upload, AzureUpload:

            def finish(upload, receipts, real=kind.finish):
                return act(lambda: real(upload, receipts)) if next(calls) == nth else real(upload, receipts)

            monkeypatch.setattr(kind, "finish", finish)

    return install


def die_after(finish):
    finish()
    raise EtlFeedError("The worker died.")


def sequences(rig):
    return rig.ledger.query("SELECT sequence, state FROM etl_feed.delivery ORDER BY 1")


@logins
def test_a_file_of_someone_else_is_not_overwritten_and_uses_up_no_sequence(rig, inbox, login):
    inbox.log_in(login)
    inbox.put("1.sql", b"theirs")
    assert f"1.sql is still in {inbox.url}" in str(rig.fail().error)
    assert (inbox.files(), sequences(rig)) == ({"1.sql": b"theirs"}, [])


@logins
@pytest.mark.parametrize("nth", [1, 2], ids=["file", "manifest"])
def test_an_object_that_was_made_just_before_a_crash_is_known_as_ours(rig, inbox, at_finish, login, nth):
    inbox.log_in(login)
    at_finish(die_after, nth)
    rig.fail()
    rig.source.execute("DELETE FROM note WHERE id = 1")
    rig.run()
    assert inbox.collect() == FIRST + SECOND
    assert sequences(rig) == [(1, "delivered"), (2, "delivered")]
    rig.assert_equal("note")


@logins
def test_a_lost_answer_does_not_take_back_what_has_arrived(rig, inbox, at_finish, login):
    with Proxy(inbox.server.port) as proxy:
        inbox.log_in(login, proxy.port)

        def lose_answer(finish):
            finish()
            proxy.cut_after(0)
            finish()

        at_finish(lose_answer)
        rig.pipeline().run()
        assert proxy.tripped.is_set()
        assert [sequence for sequence, _ in sequences(rig)] == [1]
        rig.run()
    assert inbox.collect() == FIRST + SECOND
    rig.assert_equal("note")


def test_another_file_of_the_same_name_and_size_is_not_taken_for_one_in_doubt(rig, inbox, at_finish):
    at_finish(die_after)
    rig.fail()
    inbox.put("1.sql", theirs := inbox.files()["1.sql"].swapcase())
    assert rig.run() == {"note": 2}
    assert sequences(rig) == [(1, "possibly_received"), (2, "delivered")]
    assert inbox.files()["1.sql"] == theirs
    assert inbox.collect() == ["1.sql", *SECOND]
    rig.assert_equal("note")


@pytest.mark.parametrize("nth", [1, 2], ids=["file", "manifest"])
def test_a_run_that_stalled_after_its_last_check_adds_nothing_later(rig, inbox, at_finish, nth):
    stalled, woken, ended = threading.Event(), threading.Event(), threading.Event()

    def stall(finish):
        stalled.set()
        woken.wait(PATIENCE)
        try:
            finish()
        finally:
            ended.set()

    at_finish(stall, nth)
    with ThreadPoolExecutor(1) as pool:
        old = pool.submit(rig.pipeline().run)
        try:
            assert stalled.wait(PATIENCE)
            rig.run(Holder(force_restart=True))
            assert inbox.collect() == FIRST + SECOND
        finally:
            woken.set()
        assert ended.wait(PATIENCE)
        assert not old.result().ok
    assert inbox.files() == {}
    rig.assert_equal("note")


def test_a_large_file_shows_only_when_whole_and_survives_a_cut(rig, inbox, at_finish, monkeypatch):
    monkeypatch.setattr(uploading, "BLOCK_SIZE", 5 << 20)  # the least that S3 takes
    rig.source.execute("INSERT INTO note SELECT n, repeat(md5(n::text), 3500) FROM generate_series(3, 102) n")
    seen = []
    at_finish(lambda finish: (seen.append(inbox.files()), finish()))
    with Proxy(inbox.server.port) as proxy:
        inbox.log_in(port=proxy.port)
        proxy.cut_after(6 << 20)
        rig.run()
        assert proxy.tripped.is_set()
    assert seen == [{}]
    assert inbox.collect() == FIRST
    rig.assert_equal("note")


@pytest.mark.parametrize("inbox", ["s3"], indirect=True)
def test_no_unfinished_upload_stays_to_be_paid_for(rig, inbox, at_finish):
    def unfinished():
        return inbox.server.client.list_multipart_uploads(Bucket=inbox.bucket).get("Uploads", [])

    def die(finish):
        raise EtlFeedError("The worker died.")

    at_finish(die)
    rig.fail()
    assert len(unfinished()) == 1
    rig.run()
    assert unfinished() == rig.ledger.query("TABLE etl_feed.remote_temporary") == []


def test_a_silent_store_fails_in_time_and_does_not_hold_up_a_stop(rig, inbox):
    with Proxy(inbox.server.port) as proxy:
        inbox.log_in(port=proxy.port)
        proxy.stall()
        rig.configure(sftp_timeout="1 s")
        with pytest.raises(EtlFeedError, match="did not answer in time"):
            rig.access().destinations()[0].check()

        rig.configure(sftp_timeout="1 h")
        access, before = rig.access(), proxy.connections
        with ThreadPoolExecutor(1) as pool:
            checking = pool.submit(access.destinations()[0].check)
            while proxy.connections == before and not checking.done():
                time.sleep(0.01)
            access.cancellation.cancel()
            assert isinstance(checking.exception(PATIENCE), Cancelled)


@logins
def test_resend_sends_what_is_missing(rig, inbox, login):
    inbox.log_in(login)
    rig.run()
    rig.run()
    whole = inbox.files()
    for name in FIRST:
        inbox.server.remove(inbox.bucket, f"in/{name}")
    said = rig.pipeline().resend(1)
    assert inbox.files() == whole
    assert [name for name in whole if name in said and "manifest" not in name] == [SECOND[0]], "the file that stayed"


@logins
def test_a_retry_sends_only_the_parts_that_are_missing(rig, inbox, at_finish, monkeypatch, login):
    inbox.log_in(login)
    rig.source.execute("INSERT INTO note SELECT n, md5(n::text) FROM generate_series(3, 2500) n")
    rig.configure(max_file_size="25 kB")
    uploaded = []
    monkeypatch.setattr(RunAttempt, "progress", lambda attempt, file, sent: uploaded.append(file.name))

    def die(finish):
        raise EtlFeedError("The worker died.")

    at_finish(die, 3)
    rig.fail()
    assert sorted(inbox.files()) == ["1.0001.sql", "1.0002.sql"]
    uploaded.clear()
    if login == "owner":  # which can see that it has gone
        inbox.server.remove(inbox.bucket, "in/1.0002.sql")
    rig.run()
    assert uploaded[0] == ("1.0002.sql" if login == "owner" else "1.0003.sql")
    inbox.collect()
    rig.assert_equal("note")


def test_prune_leaves_the_bucket_alone(rig, inbox):
    rig.run()
    rig.run()
    rig.prune_all()
    assert "1.sql" not in [path.name for path in rig.local_files()]
    assert sorted(inbox.files()) == FIRST + SECOND


def test_names_stay_text(rig, inbox):
    rig.configure(destination=f"{inbox.url}/Zürich #1 +%41", to_file="a b+%20&é#{sequence}.sql")
    rig.run()
    assert sorted(inbox.files()) == [f"Zürich #1 +%41/a b+%20&é#{name}" for name in FIRST]
