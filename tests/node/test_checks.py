import re

from amdnode.config.file import load_config
from amdnode.demo.pacs import free_port
from amdnode.grading.files import SHIPPED
from amdnode.node import checks
from testkit.harness import write_config


def test_check_names_a_protocol_copied_from_an_earlier_release(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_models", lambda _: "")
    (tmp_path / "own").mkdir()
    older = re.sub(r"(?m)^version = \d+", "version = 1", (SHIPPED / "nhs.toml").read_text())
    (tmp_path / "own/nhs.toml").write_text(older)
    config = load_config(write_config(tmp_path, free_port(), analysis={"protocols_dir": "own"}))
    found = next(finding for subject, _, finding in checks.run_checks(config) if subject == "protocols")
    assert "earlier release: nhs.toml" in found
