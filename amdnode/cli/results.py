from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from amdnode.cli.options import DAYS, DEFAULT_CONFIG, ConfigFile, open_ledger, operator, private_file


def results(
    csv: Annotated[Path, typer.Option(dir_okay=False, help="The file to write; - for standard output.")] = Path("-"),
    since: Annotated[datetime | None, typer.Option(formats=DAYS, help="The first study date.")] = None,
    until: Annotated[datetime | None, typer.Option(formats=DAYS, help="The last study date.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Write every study's result as CSV. A row is an eye, with its patient and any signed grade."""
    from amdnode.config.file import load_config
    from amdnode.grading.files import load_protocol
    from amdnode.nets.bundle import site_lesion_names
    from amdnode.node.review import export
    from amdnode.node.review.days import Days
    from amdnode.support.spreadsheet import write_csv

    days, analysis = Days(since and since.date(), until and until.date()), load_config(config).analysis
    scales = list(load_protocol(analysis.protocols_dir, site_lesion_names(analysis.models_dir)).scales)
    with private_file(csv) as file:  # while this is still the user who named it
        ledger = open_ledger(config)[1]
        with ledger.writing() as session:
            session.add(ledger.event("exported results", operator(), None))
        write_csv(file, export.columns(scales), export.results(ledger, days))
