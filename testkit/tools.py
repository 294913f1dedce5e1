"""Outside programs and data that some tests need, and waiting."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
AMDNODE = [sys.executable, "-m", "amdnode"]


def program(name):
    """pynetdicom installs a `storescu` of its own beside Python, which is no independent peer."""
    folders = [folder for folder in os.get_exec_path() if Path(folder) != Path(sys.executable).parent]
    return shutil.which(name, path=os.pathsep.join([*folders, "/usr/sbin"])) or pytest.skip(f"{name} is not installed")


def shared(name):
    path = ROOT.parent / "shared" / name
    return path if path.exists() else pytest.skip(f"../shared/{name} is not there")


def run(*command, **options):
    return subprocess.run([*map(str, command)], text=True, errors="replace", **{"capture_output": True} | options)


def amdnode(*arguments, **options):
    return run(*AMDNODE, *arguments, **options)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def assert_valid(path):
    """No error from dciodvfy, and for an SR none from dsrdump."""
    verdict = run(program("dciodvfy"), path).stderr.splitlines()
    assert {"Segmentation", "Comprehensive3DSR", "EncapsulatedPDF", "SCImage"} & set(verdict), verdict
    assert [line for line in verdict if "Error" in line] == []
    if "Comprehensive3DSR" in verdict:
        dump = run(program("dsrdump"), path)
        assert dump.returncode == 0, dump.stderr
        assert "E: " not in dump.stderr
        assert "Imaging Measurement Report" in dump.stdout
