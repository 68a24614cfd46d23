"""docs/cli.md is in step with the commands, and its examples and those of docs/for-tenants.md work."""

import json
import os
import re
import shlex
from functools import partial
from pathlib import Path

import pytest

from sandbox import tools
from sandbox.processes import run

DOCS = Path(__file__).parents[2] / "docs"
MANUAL, HANDOUT = ((DOCS / name).read_text() for name in ("cli.md", "for-tenants.md"))
SECTIONS = dict(re.findall(r"^## ([a-z]+)\n(.*?)(?=^## |\Z)", MANUAL, re.MULTILINE | re.DOTALL))


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_every_command_and_flag_is_in_the_manual_and_no_other(cli, parser):
    from etl_feed.cli.definitions import COMMANDS

    assert list(SECTIONS) == [command.name for command in COMMANDS]
    for command in COMMANDS:
        usage = cli(command.name, "--help").out.split("\n\n")[0]
        first_cells = " ".join(re.findall(r"^\| (`--.*?) \|", SECTIONS[command.name], re.MULTILINE))
        assert {*re.findall("--[a-z-]+", first_cells), "--output"} == set(re.findall("--[a-z-]+", usage))
        examples = command.epilog.splitlines()[1:]
        assert {parser.parse_args(shlex.split(line)[1:]).subcommand for line in examples} == {command.name}


def test_the_manuals_examples_run_in_order_and_give_the_json_that_it_names(cli, rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rig.connect("expenses_db", rig.source.airflow_connection())
    (tmp_path / "inbox").symlink_to(rig.inbox)
    for name, section in SECTIONS.items():
        keys = set()
        for line in blocks(section, "sh")[0].splitlines():
            answer = cli(*shlex.split(line)[2:], "--output", "json").json
            keys |= set(answer if name in ("init", "migrate", "verify") else answer["tenants"][0])
        named = re.sub(r"\([^)]*\)", "", section.partition("JSON: ")[2])
        assert keys - {"ok", "tenant", "message"} == set(re.findall(r"`(\w+)`", named)), name
        if name == "init":
            rig.feed_file().replace("expenses.yaml")


@pytest.fixture
def inbox(rig):
    rig.configure(zip=True)
    for number in range(3):
        rig.source.execute("UPDATE item SET note = %s", [f"version {number}"])
        rig.run()
    return rig.inbox


def deliveries(inbox):
    """The manifests and their files, in order."""
    manifests = sorted(inbox.glob("*.manifest.json"))
    return manifests, [path.with_name(path.name.removesuffix(".manifest.json")) for path in manifests]


def at_the_tenant(rig, **variables):
    """The handout's loader, and the options to run it with."""
    programs = [tools.program(*tool) for tool in (("jq", "jq"), ("unzip", "unzip"), ("postgres", "psql"))]
    path = os.pathsep.join([*(str(Path(program).parent) for program in programs), os.environ["PATH"]])
    [load] = blocks(HANDOUT, "sh")
    return load, {"cwd": rig.inbox, "env": {"PATH": path, "DATABASE_URL": rig.receiver.uri, **variables}}


def notes(rig):
    return {note for (note,) in rig.receiver.query("SELECT note FROM item")}


def test_the_tenants_loader_decrypts_and_checks_the_signer(rig, keyring, gpg_on_path):
    signer, recipient = keyring.generate("feeds"), keyring.generate("loader")
    rig.connect("signing", json.dumps({"conn_type": "generic", "extra": {"private_key": keyring.private(signer)}}))
    rig.configure(zip=True, pgp_public_key=keyring.public(recipient), pgp_signing_conn_id="signing")
    rig.run()
    load, options = at_the_tenant(rig, GNUPGHOME=str(keyring.home), SIGNER=recipient)
    assert "is not signed by" in run(["sh", "-c", load], check=False, **options).stderr
    assert rig.receiver.query("SELECT to_regclass('item')") == [(None,)]
    options["env"]["SIGNER"] = signer
    run(["sh", "-c", load], **options)
    assert rig.receiver.query("SELECT id, note FROM item ORDER BY id") == [(1, "a"), (2, "b")]


def test_the_handouts_manifest_has_the_keys_of_a_real_one(rig, inbox):
    example, real = json.loads(*blocks(HANDOUT, "json")), rig.manifests()[1]
    for part in (lambda m: m, lambda m: m["window"], lambda m: m["files"][0], lambda m: m["tables"][0]):
        assert list(part(example)) == list(part(real))


@pytest.mark.parametrize("fault", ["lost", "damaged"])
@pytest.mark.parametrize("repair", ["resend", "rewind"])
def test_the_tenants_loader_stops_at_a_gap_until_the_sender_closes_it(rig, inbox, fault, repair):
    (load, options), (manifests, files) = at_the_tenant(rig), deliveries(inbox)
    files[1].write_bytes(files[1].read_bytes().swapcase())
    if fault == "lost":
        manifests[1].unlink()
    gap = run(["sh", "-c", load], check=False, **options)
    assert (bool(gap.returncode), notes(rig)) == (True, {"version 0"})
    assert "Sequence 2 is due" in gap.stderr

    files[1].unlink()
    manifests[1].unlink(missing_ok=True)
    if repair == "resend":
        rig.pipeline().resend(1)
    else:
        rig.pipeline().rewind(None)
        rig.run()
    for _ in range(3):  # the second time, it clears away a file that was replaced
        run(["sh", "-c", load], **options)
        assert notes(rig) == {"version 2"}
    assert rig.on_server() == []


def test_the_tenants_loader_joins_parts(rig):
    rig.source.execute("INSERT INTO item SELECT n, 1, md5(n::text) FROM generate_series(100, 3000) n")
    rig.configure(zip=True, max_file_size="25 kB")
    rig.run()
    assert len(rig.manifests()[0]["files"]) > 2
    load, options = at_the_tenant(rig)
    run(["sh", "-c", load], **options)
    own = "SELECT * FROM item WHERE tenant_id = 1 ORDER BY id"
    assert rig.receiver.query("TABLE item ORDER BY id") == rig.source.query(own)
    assert rig.on_server() == []


def test_the_tenants_loader_takes_no_script_that_cannot_check_its_turn(rig):
    rig.configure(zip=True, track_position=False)
    rig.run()
    load, options = at_the_tenant(rig)
    assert "does not keep its own order" in run(["sh", "-c", load], check=False, **options).stderr
    assert rig.receiver.query("SELECT to_regclass('item')") == [(None,)]


def test_the_tenants_loader_does_not_pass_over_a_waiting_script_that_has_no_position(rig):
    for is_tracked in (False, True):
        rig.configure(zip=True, track_position=is_tracked)
        rig.run()
    (load, options), waiting = at_the_tenant(rig), rig.on_server()
    assert run(["sh", "-c", load], check=False, **options).returncode
    assert rig.on_server() == waiting


def test_the_tenants_loader_neither_runs_nor_removes_a_script_for_another_database(rig):
    rig.configure(zip=True)
    rig.run(db_type="sqlite")
    (load, options), waiting = at_the_tenant(rig), rig.on_server()
    assert run(["sh", "-c", load], check=False, **options).returncode
    assert (rig.on_server(), rig.receiver.query("SELECT to_regclass('item')")) == (waiting, [(None,)])


def test_the_loader_of_the_first_release_still_loads(rig, inbox):
    check, load = blocks(run(["git", "show", "f96b11d:docs/for-tenants.md"], cwd=DOCS).stdout, "sh")
    (inbox / "check.sh").write_text(check)
    for _ in range(2):  # also after its list is lost
        run(["sh", "-c", load], **at_the_tenant(rig)[1])
        assert notes(rig) == {"version 2"}
        (inbox / "loaded.txt").unlink()


@pytest.mark.heavy
def test_the_tenants_powershell_script_checks(inbox, tmp_path):
    script = tmp_path / "check.ps1"
    script.write_text(*blocks(HANDOUT, "powershell"))
    pwsh = Path(tools.program("powershell", "pwsh"))
    env = {
        "HOME": str(tmp_path),
        "PATH": f"{pwsh.parent}{os.pathsep}{os.environ['PATH']}",
        "DOTNET_ROOT": str(pwsh.parents[1] / "lib/dotnet"),
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
        "POWERSHELL_UPDATECHECK": "Off",
    }
    check, files = partial(run, [pwsh, "-NoProfile", "-File", script], cwd=inbox, env=env), deliveries(inbox)[1]
    assert check().stdout.splitlines() == [file.name for file in files]
    files[2].write_bytes(files[2].read_bytes().swapcase())
    damaged = check(check=False)
    assert (bool(damaged.returncode), damaged.stdout) == (True, "")
