import pytest

from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.run import runlog


@pytest.fixture
def log(tmp_path):
    log = runlog.RunLog(tmp_path / "run.log", "acme")
    log.info(runlog.ETL_STARTED)
    return log


def append(log, content):
    with log.path.open("ab") as file:
        file.write(content)


@pytest.mark.parametrize(
    "content",
    [
        b"write: NO SPACE LEFT ON DEVICE\n",
        b"\xff\xfe caf\xe9 no space left on device",
        "No space left on device\r\n".encode("utf-16"),
        "GRÖSSE überschritten\n".encode(),
        b"x" * (2**20 - 5) + b"No space left on device\n",
    ],
    ids=["upper case", "not UTF-8", "UTF-16", "own keyword", "in a long line"],
)
def test_a_keyword_blocks(log, content):
    append(log, content)
    log.info(runlog.ETL_FINISHED)
    with pytest.raises(PermanentError, match=r"has the keyword .* in line 2 of"):
        runlog.scan(log.path, ["Größe überschritten"])


def test_only_what_others_said_can_block(log):
    log.info("Table error_log: 3 rows")
    log.note('Step scan_log failed: The log has the keyword "error"\nNo space left on device', 40)
    log.info(runlog.ETL_FINISHED)
    runlog.scan(log.path, ["error", "rows", "etl"])
    log.quote("source", "WARNING: an error")
    with pytest.raises(PermanentError, match='keyword "error" in line 6'):
        runlog.scan(log.path, ["error"])


def test_each_attempt_is_judged_by_its_own_lines(log):
    append(log, b"No space left on device")
    log.info(runlog.ETL_FINISHED)
    log.info(runlog.ETL_STARTED)
    with pytest.raises(PermanentError, match="cut off"):
        runlog.scan(log.path, [])
    log.info(runlog.ETL_FINISHED)
    runlog.scan(log.path, [])


def test_a_missing_log_blocks(tmp_path):
    with pytest.raises(PermanentError, match="is missing"):
        runlog.scan(tmp_path / "run.log", [])


def test_a_job_cannot_pass_its_lines_off_as_ours(log, tmp_path):
    forged = tmp_path / "job.log"
    forged.write_text(log.path.read_text().replace(runlog.ETL_STARTED, runlog.ETL_FINISHED))
    log.quote_file("job", forged)
    with pytest.raises(PermanentError, match="cut off"):
        runlog.scan(log.path, [])
