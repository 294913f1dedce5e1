from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from amdnode.cli.options import DAYS, DEFAULT_CONFIG, ConfigFile, open_ledger, private_file


def audit(
    study: Annotated[str | None, typer.Argument(help="Only this Study Instance UID.")] = None,
    since: Annotated[datetime | None, typer.Option(formats=DAYS, help="Only from this day on.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Print the audit trail as CSV. It says what was received, sent, viewed and purged."""
    from amdnode.node.review.audit import COLUMNS, Filter, trail
    from amdnode.support.spreadsheet import write_csv

    ledger = open_ledger(config)[1]
    with private_file(Path("-")) as file:
        write_csv(file, COLUMNS, trail(ledger, Filter(study, since=since.timestamp() if since else None)))
