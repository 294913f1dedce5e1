from datetime import datetime
from typing import Annotated

import typer

from amdnode.cli.options import DAYS, DEFAULT_CONFIG, ConfigFile, open_ledger
from amdnode.support.errors import UserError


def pull(
    patient: Annotated[str | None, typer.Option(help="A Patient ID, letter for letter.")] = None,
    accession: Annotated[str | None, typer.Option(help="An accession number, letter for letter.")] = None,
    since: Annotated[datetime | None, typer.Option(formats=DAYS, help="The first study date.")] = None,
    until: Annotated[datetime | None, typer.Option(formats=DAYS, help="The last study date.")] = None,
    report: Annotated[
        bool, typer.Option("--report", help="Send results and list cases, as for routed studies.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be fetched.")] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Fetch eye studies from the PACS. By default they only feed the ledger, for later studies to be compared with."""
    from amdnode.cli.display import say
    from amdnode.node.ledger.spool import is_occupied
    from amdnode.node.network import Unreachable
    from amdnode.node.receiving import pull as archive
    from amdnode.support import logs

    keys = [key.strip() if key is not None else None for key in (patient, accession)]
    if "" in keys or not any((*keys, since, until)) or (since and until and since > until):
        raise UserError("Give --patient, --accession, or a range with --since and --until, the earlier day first.")
    logs.configure("warning")
    settings, ledger = open_ledger(config)
    if archive.archive_of(settings).retrieve == "move" and not dry_run and not is_occupied(settings.data_dir):
        raise UserError("C-MOVE sends the images to the node, which is not running. Start `amdnode serve`.")
    failures = 0
    try:
        found = archive.find(settings, archive.Query(keys[0], keys[1], since and since.date(), until and until.date()))
        for study in reversed(found):  # the latest first, so that an old urgent study is known to be superseded
            state = "already reported" if archive.is_known(ledger, study) else "would be fetched" if dry_run else ""
            if not state:
                arrived, failed = archive.retrieve(ledger, settings, study, backfill=not report)
                state = f"{arrived} objects fetched" + (f", {failed} FAILED" if failed else "")
                failures += failed
            say(f"{study.date or 'no date'}  {study.uid}  {state}")
    except Unreachable as problem:
        raise UserError(f"Cannot pull: {problem}.") from None
    say(f"{len(found)} eye {'study matches' if len(found) == 1 else 'studies match'}.")
    if failures:
        title = settings.listener.ae_title
        raise UserError(
            f"Some objects did not arrive. Check that the PACS can send to {title}, and see the node's log."
        )
