"""`verify`."""

from argparse import Namespace
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from etl_feed.cli.console import Console, columns, counted
from etl_feed.engine.commands import verify as verifying
from etl_feed.engine.commands.fetch import fetched
from etl_feed.hooks import AirflowConnections


def verify(args: Namespace, console: Console) -> bool:
    is_bucket = "://" in args.folder or args.conn_id
    source = fetched(args.folder, args.conn_id, AirflowConnections()) if is_bucket else nullcontext(Path(args.folder))
    with source as folder:
        verdict = verifying.verify(folder, args.after)
    for chain in verdict.chains:
        for title, loads in (("Load in this order", chain.load), ("Do not load yet", chain.held_back)):
            if loads:
                console.say(f"{title} ({chain.feed} for {chain.tenant}):")
                console.say(columns([(str(load.sequence), load.file) for load in loads], indent="  ") + "\n")
    for label, texts in (("Note", verdict.notes), ("FAULT", verdict.faults)):
        for text in texts:
            console.say(f"{label}: {text}")
    sound = counted(sum(len(chain.load) for chain in verdict.chains), "file")
    console.say(f"Found {counted(len(verdict.faults), 'fault')}." if verdict.faults else f"OK: {sound}, no fault.")
    return console.result(ok=not verdict.faults, **asdict(verdict))
