import json
from pathlib import Path
from typing import Annotated

import typer

from amdnode.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, open_ledger, operator, private_file


def status(
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
    patients: Annotated[bool, typer.Option("--patients", help="Name the patients on the grader's list.")] = False,
    csv: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write the whole grader's list here; - for stdout.")
    ] = None,
) -> None:
    """Show the grader's list, the queue and any failures."""
    from amdnode.cli.display import say, show_table
    from amdnode.node.ledger.spool import is_occupied
    from amdnode.node.overview import LISTED, overview
    from amdnode.node.review import worklist
    from amdnode.support.spreadsheet import write_csv

    file = private_file(csv) if csv else None  # while this is still the user who named it
    settings, ledger = open_ledger(config)
    if csv or patients:
        with ledger.writing() as session:
            session.add(ledger.event(f"{'exported' if csv else 'viewed'} the grader's list", operator(), None))
    if file:
        with file:
            write_csv(file, worklist.COLUMNS, worklist.entries(ledger, settings.graders))
        return
    hidden = () if patients else worklist.IDENTIFYING
    rows = [
        {k: v for k, v in row.items() if k not in hidden} for row in worklist.entries(ledger, settings.graders, LISTED)
    ]
    state = {"running": is_occupied(settings.data_dir), **overview(ledger, settings), "list": rows}
    if as_json:
        print(json.dumps(state))
        return
    studies = "{studies} received, {waiting} waiting for analysis, {set_aside} set aside".format_map(state)
    running = ("running" if state["running"] else "NOT running") + (", in shadow mode" if settings.shadow else "")
    say(f"The node is {running}. Studies: {studies}.")
    for problem in state["problems"]:
        say(f"PROBLEM: {problem}.")
    for device, spots in state["dirty_cameras"].items():
        say(f"Clean the camera {device or 'with no name'}: {spots} spot(s) recur from patient to patient.")
    say("")
    counts = ", ".join(f"{count} {priority}" for priority, count in state["listed"].items())
    show_table(f"The grader's list: {counts}. `amdnode acknowledge STUDY` takes a study off it", rows)
    show_table("Destinations", state["destinations"])
    show_table("Analyses that failed, in whole or in part; `amdnode retry` repeats them", state["failing"])
    show_table("Results that a destination refused; `amdnode retry` sends them again", state["refused"])
    show_table("Senders turned away, and objects not kept", state["rejections"])
    show_table("Latest declined objects", state["declined"])
    show_table("Latest results", state["results"])
