"""The commands, run as a user runs them."""

import socket
import sys

import numpy as np
from PIL import Image

from amdnode.config.file import load_config
from amdnode.demo.pacs import free_port
from testkit import factory
from testkit.harness import write_config
from testkit.tools import amdnode, run


def test_check_names_each_fault_and_its_fix(tmp_path):
    config = write_config(tmp_path, free_port(), analysis={"models_dir": "nowhere"})
    (tmp_path / "data").touch()
    with socket.create_server(("127.0.0.1", load_config(config).listener.port)):
        result = amdnode("check", "--config", config)
    assert result.returncode == 1
    failed = [line.split(":")[0][6:] for line in result.stdout.splitlines() if line.startswith("FAIL")]
    assert failed == ["models", "disk", "listener", "destination PACS"]
    assert "Change listener.host or listener.port" in result.stdout


def test_init_writes_a_config_that_loads_and_never_replaces_one(tmp_path):
    path = tmp_path / "etc" / "amdnode.toml"
    assert [amdnode("init", "--config", path).returncode for _ in range(2)] == [0, 1]
    assert load_config(path).destinations[0].port == 4242
    assert path.stat().st_mode & 0o007 == 0


def test_explain_saves_layers_and_an_activation_map_that_lies_on_the_lesions(tmp_path):
    result = amdnode("explain", *factory.save(tmp_path, factory.scan()), "--out", tmp_path, "--bscan", 3)
    assert result.returncode == 0, result.stderr
    layers = np.load(tmp_path / "scan-1/layers.npz")
    assert (layers["ilm"] <= layers["rpe"]).all()
    assert layers["bm"].shape == (5, 512)
    picture = np.asarray(Image.open(tmp_path / "scan-1/activation-003.png"), int)
    row, column = np.unravel_index((picture[..., 0] - picture[..., 2]).argmax(), (496, 512))
    assert 240 < row < 300
    assert 140 < column < 345


def test_a_missing_config_is_one_line_and_no_traceback(tmp_path):
    result = amdnode("serve", "--config", tmp_path / "none.toml")
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)


def test_the_command_line_starts_without_the_heavy_libraries():
    script = "import sys, amdnode.cli, amdnode.node.overview; print({'torch', 'numpy', 'pydicom'} & set(sys.modules))"
    assert run(sys.executable, "-c", script).stdout.strip() == "set()"


def test_the_demo_gets_reports_and_an_overlay_back(tmp_path):
    result = amdnode("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "synthetic" in result.stderr
    assert "intermediate" in result.stdout
    saved = sorted(path.name.split("-")[0] + path.suffix for path in (tmp_path / "demo-results").iterdir())
    assert saved == sorted(["DOC.dcm", "DOC.pdf", "ORU.hl7", "SR.dcm"] * 2 + ["SEG.dcm", "SEG.png"])
    assert "|ORU^R01^ORU_R01|" in result.stdout


def test_the_demo_takes_jpeg_png_and_dicom(tmp_path):
    Image.fromarray(factory.fundus()).save(tmp_path / "eye.jpg", quality=95)
    Image.fromarray(factory.drusen_volume()[2]).save(tmp_path / "line.png")
    files = ["eye.jpg", "line.png", *factory.save(tmp_path, factory.as_jpeg(factory.photograph("R")))]
    result = amdnode("demo", *files, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert len(list(tmp_path.glob("demo-results/SR-*.dcm"))) == 3
    assert "laterality was inferred" in result.stdout
    assert "this line only" in result.stdout
