from pathlib import Path
from typing import Annotated

import typer

from amdnode.cli.options import ModelsFolder


def demo(
    files: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, dir_okay=False, help="JPEG, PNG or DICOM files to send instead of the samples."),
    ] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="Where the results and overlay pictures go.")] = Path(
        "demo-results"
    ),
    models: ModelsFolder = None,
) -> None:
    """Try the node out with a built-in PACS. It sends studies to a node on this machine, and shows what comes back."""
    from amdnode.cli.display import err, say, show_study, show_table
    from amdnode.demo.round_trip import round_trip
    from amdnode.report.common import DISCLAIMER
    from amdnode.support import logs

    logs.configure()
    trip = round_trip(files or [], out, models, lambda step: say(step, err))
    say("")
    for summary in trip.summaries:
        show_study(summary)
    show_table("Declined, with no result written", trip.ignored)
    show_table(f"The PACS received these; they are saved in {out}", trip.received)
    for message in trip.messages[-1:]:
        print(f"The record system received an HL7 message for each study. The last:\n{message}\n")
    say(DISCLAIMER)
