import hashlib
import json
import os

import pytest

from etl_feed.engine.commands import verify as verifying
from etl_feed.engine.commands.verify import verify
from etl_feed.engine.model.errors import FeedError


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def deliver(folder, sequence, previous, *, tenant="acme", name=None, **changes):
    """Sequence 3 of acme is the file acme_3.txt. `previous` is a number too."""
    name, content = name or f"{tenant}_{sequence}.txt", f"rows {sequence}".encode()
    manifest = {
        "version": 1,
        "feed": "expenses",
        "tenant": tenant,
        "sequence": sequence,
        "previous": previous and f"{tenant}_{previous}.txt.manifest.json",
        "files": [{"name": name, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}],
        **changes,
    }
    (folder / name).write_bytes(content)
    (folder / f"{name}.manifest.json").write_text(json.dumps(manifest))


def chain(folder, *links, **options):
    for sequence, previous in links:
        deliver(folder, sequence, previous, **options)


def loadable(verdict):
    return [load.sequence for each in verdict.chains for load in each.load]


@pytest.mark.parametrize(
    ("links", "order", "note"),
    [
        ([(1, None), (2, 1)], [1, 2], None),
        ([(9, 8), (10, 9), (11, 10)], [9, 10, 11], "starts here at sequence 9"),
        ([(1, None), (3, 1)], [1, 3], "no gap"),
        ([(1, None), (2, 1), (3, 1), (4, 3)], [1, 3, 4], "acme_2.txt was replaced"),
        ([(1, None), (2, None)], [2], "acme_1.txt was replaced"),
    ],
)
def test_sound_chains(folder, links, order, note):
    chain(folder, *links)
    verdict = verify(folder)
    assert (verdict.faults, loadable(verdict)) == ([], order)
    assert note in " ".join(verdict.notes) if note else not verdict.notes


@pytest.mark.parametrize(
    ("links", "order", "fault"),
    [
        ([(1, None), (3, 2), (4, 3)], [1], "Ask for a resend from sequence 2"),
        ([(1, None), (2, 3), (3, 1)], [1], "out of order"),
        ([(1, None), (2, 1), (3, None)], [1, 2], "it follows no delivery"),
        ([(1, 2), (2, 1)], [], "out of order"),
        ([], [], "holds no file"),
    ],
)
def test_broken_chains_load_only_up_to_the_break(folder, links, order, fault):
    chain(folder, *links)
    verdict = verify(folder)
    assert fault in verdict.faults[0]
    assert loadable(verdict) == order


def replace_with(make):
    return lambda path: (path.unlink(), make(path))


@pytest.mark.parametrize("sequence", [1, 2, 3])
@pytest.mark.parametrize(
    ("suffix", "spoil", "fault"),
    [
        ("", lambda path: path.write_text("ROWS 0"), "differs from its checksum"),
        ("", lambda path: path.write_text("row"), "has 3 bytes"),
        ("", lambda path: path.unlink(), "is missing"),
        ("", replace_with(os.mkfifo), "not a plain file"),
        ("", lambda path: path.symlink_to(path.rename(path.parent.parent / "outside")), "not a plain file"),
        (".manifest.json", lambda path: path.unlink(), "has no manifest"),
        (".manifest.json", lambda path: path.write_text(path.read_text()[:-9]), "is damaged"),
        (".manifest.json", lambda path: path.write_bytes(b"\xff" + b"[" * 9999), "is damaged"),
        (".manifest.json", lambda path: path.write_text("[]"), "is damaged"),
        (".manifest.json", lambda path: os.truncate(path, verifying.MAX_MANIFEST_BYTES + 1), "has more than"),
    ],
)
def test_a_spoilt_delivery_holds_back_itself_and_all_after_it(folder, sequence, suffix, spoil, fault):
    chain(folder, (1, None), (2, 1), (3, 2))
    spoil(folder / f"acme_{sequence}.txt{suffix}")
    verdict = verify(folder)
    assert any(fault in text and f"acme_{sequence}.txt" in text for text in verdict.faults), verdict
    assert loadable(verdict) == list(range(1, sequence))


@pytest.mark.parametrize("name", ["../outside", "/outside", "..\\outside", "", "a\nb"])
def test_a_name_cannot_leave_the_folder(folder, name):
    (folder.parent / "outside").touch()
    deliver(folder, 1, None, files=[{"name": name, "size": 0, "sha256": hashlib.sha256().hexdigest()}])
    verdict = verify(folder)
    assert ("not a bare file name" in verdict.faults[0], loadable(verdict)) == (True, [])


@pytest.mark.parametrize(
    ("change", "fault"), [({"version": 2}, "has version 2"), ({"files": []}, "files"), ({"feed": 1}, "feed")]
)
def test_a_manifest_of_another_shape_is_a_fault(folder, change, fault):
    deliver(folder, 1, None, **change)
    [found] = verify(folder).faults
    assert fault in found


def test_two_files_with_one_number_are_a_fault(folder):
    deliver(folder, 1, None)
    deliver(folder, 1, None, name="other.txt")
    assert "two manifests have this number" in verify(folder).faults[0]


def test_tenants_are_judged_apart_and_other_files_are_no_fault(folder):
    chain(folder, (1, None), (3, 2))
    chain(folder, (1, None), (3, 1), tenant="globex", later_key=True)
    for name in ("README", ".upload.part", "globex_2.txt"):
        (folder / name).touch()
    (folder / "loaded").mkdir()

    verdict = verify(folder)

    assert [(each.tenant, len(each.load), len(each.held_back)) for each in verdict.chains] == [
        ("acme", 1, 1),
        ("globex", 2, 0),
    ]
    assert len(verdict.faults) == 1
    assert [note.split()[0] for note in verdict.notes] == ["Sequence", "globex_2.txt", "README"]


def test_a_fixed_name_follows_itself(folder):
    deliver(folder, 7, 7)
    assert (verify(folder).faults, loadable(verify(folder))) == ([], [7])


def test_a_decrypted_copy_beside_its_file_is_no_fault(folder):
    deliver(folder, 1, None, name="acme_1.txt.pgp")
    deliver(folder, 1, None, tenant="globex", name="acme_2.txt")
    (folder / "acme_1.txt").write_text("clear")
    verdict = verify(folder)
    assert verdict.faults == []
    assert "decrypted from acme_1.txt.pgp" in verdict.notes[0]


@pytest.mark.parametrize(
    ("links", "after", "order", "fault"),
    [
        ([(1, None), (2, 1), (3, 2)], 1, [2, 3], None),
        ([(1, None), (2, 1)], 2, [], None),
        ([], 2, [], None),
        ([(3, 2), (4, 3)], 2, [3, 4], None),
        ([(3, 2), (4, 3)], 1, [], "Sequence 2 is due"),
        ([(2, 1)], 0, [], "Sequence 1 is due"),
        ([(1, None), (3, 1)], 1, [3], None),
        ([(1, None), (3, 1)], 2, [3], None),
    ],
)
@pytest.mark.parametrize("says_after", [True, False])
def test_a_folder_against_the_receivers_position(folder, links, after, order, fault, says_after):
    for sequence, previous in links:
        deliver(folder, sequence, previous, **({"after": previous or 0} if says_after else {}))
    verdict = verify(folder, after)
    assert loadable(verdict) == order
    assert fault in " ".join(verdict.faults) if fault else not verdict.faults


@pytest.mark.parametrize(("rewound_to", "order"), [(0, [1, 4]), (1, [1, 4]), (2, [1])])
def test_the_file_after_a_rewind_closes_a_gap_if_it_goes_back_far_enough(folder, rewound_to, order):
    deliver(folder, 1, None, after=0)
    deliver(folder, 3, 2, after=2)
    deliver(folder, 4, 3, after=rewound_to)
    verdict = verify(folder)
    assert (loadable(verdict), bool(verdict.faults)) == (order, 4 not in order)


@pytest.mark.parametrize(
    "time",
    [
        "2026-12-25T02:00:01.204518+00:00",
        "2026-12-25 03:00:01.204518+01",
        "2026-12-25 02:00:01.204518",
        "2026-12-25 02:00:01.2045180 +00:00",
        "2026-12-25-02.00.01.204518",
    ],
)
def test_a_position_is_read_as_databases_print_it(folder, time):
    first, second = "2026-12-25T02:00:01.204518+00:00", "2026-12-25T02:00:01.204519+00:00"
    deliver(folder, 1, None, after=0, time=first)
    deliver(folder, 2, 1, after=1, time=second, after_time=first)
    assert loadable(verify(folder, time)) == [2]


@pytest.mark.parametrize(("after", "fault"), [("-1", "takes a sequence"), ("2026-12-25 02:00", "have no time")])
def test_a_position_that_cannot_be_used_is_refused(folder, after, fault):
    deliver(folder, 1, None)
    with pytest.raises(FeedError, match=fault):
        verify(folder, after)
