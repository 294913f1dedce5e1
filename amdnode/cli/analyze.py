import json
import re
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from amdnode.cli.options import AsJson, DeviceName, ModelsFolder, ProtocolsFolder
from amdnode.support.errors import UserError


def analyze(
    paths: Annotated[list[Path], typer.Argument(exists=True, help="DICOM files, or folders to search.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="Where each study's results go.")],
    images: Annotated[bool, typer.Option("--images", help="Also write the overlays as Secondary Capture.")] = False,
    as_json: AsJson = False,
    models: ModelsFolder = None,
    protocols: ProtocolsFolder = None,
    device: DeviceName = "auto",
) -> None:
    """Analyse DICOM files as the node would, with no PACS. A patient's studies are compared with one another."""
    from amdnode.config.settings import AnalysisSettings
    from amdnode.domain.revision import KIND_OF_MODALITY, USUAL_KINDS, Order
    from amdnode.domain.visits import Visit
    from amdnode.nets.bundle import read_bundles, site_lesion_names
    from amdnode.nets.device import require_device
    from amdnode.workers.local import AnalysisFailed, Job, Worker

    read_bundles(models)
    require_device(device)
    protocol = None
    if protocols:
        from amdnode.grading.files import load_protocol

        protocol = load_protocol(protocols, site_lesion_names(models))
    out.mkdir(parents=True, exist_ok=True)
    with closing(Worker(AnalysisSettings(models_dir=models, device=device), protocol)) as worker:
        # The worker loads its models while these load.
        from amdnode.cli.display import err, progress, say, show_study
        from amdnode.ingest.folders import find_studies
        from amdnode.ingest.triage import subject_of
        from amdnode.support import logs

        logs.configure()
        studies, skipped = find_studies(paths)
        for path, reason in skipped.items():
            say(f"Skipped {path}: {reason}.", err)
        if not studies:
            raise UserError("Found no DICOM image to analyse. For JPEG or PNG files, use `amdnode demo FILE...`.")
        failures, kinds = 0, frozenset(KIND_OF_MODALITY.values()) if images else USUAL_KINDS
        visits: dict[str, list[Visit]] = defaultdict(list)
        for done, (uid, instances) in enumerate(studies.items()):
            try:
                with progress("Analysing studies", len(studies)) as update:
                    update(done)
                    order = Order(kinds, visits=tuple(visits[subject_of(instances).identity.id]))
                    folder = out / f"study-{re.sub(r'[^0-9A-Za-z.]', '_', uid)[:64]}"
                    product = worker.analyse(Job([instance.path for instance in instances], folder, order))
            except AnalysisFailed as failure:
                say(f"Study {uid} could not be analysed: {failure}.", err)
                failures += 1
                continue
            if product.visit:
                visits[product.visit.patient.id].append(product.visit)
            print(json.dumps(product.summary.model_dump(mode="json")), flush=True) if as_json else show_study(
                product.summary
            )
    raise typer.Exit(1 if failures else 0)
