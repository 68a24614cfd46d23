import hashlib
import struct
import subprocess
import zipfile

import pytest

from etl_feed.engine.parcel.archive import ZipOutput, packed_output
from etl_feed.engine.parcel.files import NewFile
from sandbox import tools


class Positioned:
    """As much of a `NewFile` as a zip needs."""

    def __init__(self, file):
        self.write, self._tell = file.write, file.tell

    @property
    def size(self):
        return self._tell()


def write_zip(folder, writes):
    with NewFile(folder / "partial") as file:
        with packed_output(file, "default.sql") as output:
            for data, member in writes:
                output.write(data, member)
        return file.keep_as(folder / "out.zip")


def test_members_come_back_and_a_small_zip_needs_no_zip64(tmp_path):
    stored = write_zip(tmp_path, [(b"a" * 300_000, None), (b"b", None), (b"", "empty.csv"), (b"c", "Größe.csv")])
    with zipfile.ZipFile(stored.path) as archive:
        members = {member.filename: archive.read(member) for member in archive.infolist()}
        assert {member.extract_version for member in archive.infolist()} == {20}
    assert members == {"default.sql": b"a" * 300_000 + b"b", "empty.csv": b"", "Größe.csv": b"c"}
    assert stored.sha256 == hashlib.sha256(stored.path.read_bytes()).hexdigest()
    assert stored.path.stat().st_mode & 0o007 == 0


def has_zip64_sign(path, member):
    """In the member's own header. Readers that do not guess take the width of the sizes after its data from this."""
    with path.open("rb") as file:
        file.seek(member.header_offset)
        version, sizes, name_length = struct.unpack("<4xH12x8sH2x", file.read(30))
        return (version, sizes, file.read(name_length + 4)[-4:]) == (45, b"\xff" * 8, struct.pack("<2H", 1, 16))


def streamed_sizes(path):
    """As a reader finds them that never sees the directory at the archive's end."""
    from stream_unzip import stream_unzip

    with path.open("rb") as file:
        members = stream_unzip(iter(lambda: file.read(1 << 16), b""))
        return {name.decode(): sum(map(len, blocks)) for name, _, blocks in members}


@pytest.mark.heavy
def test_unzip_and_a_streaming_reader_open_a_member_past_4_gib(tmp_path):
    """Zeros, which take a few megabytes on disk."""
    block = bytes(2**20)
    stored = write_zip(tmp_path, [(b"before", "first.csv"), *[(block, None)] * 4100, (b"after", "small.csv")])
    assert stored.sha256 == hashlib.sha256(stored.path.read_bytes()).hexdigest()
    assert streamed_sizes(stored.path) == {"first.csv": 6, "default.sql": 4100 * 2**20, "small.csv": 5}
    with zipfile.ZipFile(stored.path) as archive:
        assert archive.getinfo("default.sql").file_size == 4100 * 2**20
        assert archive.read("small.csv") == b"after"
        signs = [has_zip64_sign(stored.path, member) for member in archive.infolist()]
    assert signs == [False, True, False]
    assert (
        "No errors detected"
        in subprocess.run([tools.program("unzip", "unzip"), "-t", stored.path], capture_output=True, text=True).stdout
    )


@pytest.mark.heavy
def test_unzip_opens_an_archive_that_is_itself_past_4_gib(tmp_path):
    """The archive begins after a hole in the file, which takes no disk."""
    with (tmp_path / "out.zip").open("wb") as sparse:
        sparse.seek(2**32)
        archive = ZipOutput(Positioned(sparse), "default.sql")
        archive.write(b"rows")
        archive.close()
    with zipfile.ZipFile(sparse.name) as opened:
        assert opened.read("default.sql") == b"rows"
    assert subprocess.check_output([tools.program("unzip", "unzip"), "-p", sparse.name]) == b"rows"
