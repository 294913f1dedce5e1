import re

import pytest

from amdnode.config.file import load_config
from amdnode.support.errors import UserError
from amdnode.support.passwords import hashed
from testkit.tools import ROOT

SMALLEST = """\
data_dir = "data"

[listener]
port = 11112

[[senders]]
ae_title = "PACS"
host = "127.0.0.1"

[[destinations]]
ae_title = "ARCHIVE"
host = "localhost"
port = 4242
"""


def load(folder, text, encoding="utf-8"):
    (folder / "node.toml").write_bytes(text.encode(encoding))
    return load_config(folder / "node.toml")


def test_defaults_are_safe_and_folders_are_relative_to_the_file(tmp_path):
    config = load(tmp_path, SMALLEST)
    assert (config.listener.host, config.listener.ae_title) == ("127.0.0.1", "AMDNODE")
    assert config.data_dir == tmp_path / "data"


def test_a_file_saved_by_notepad_reads_the_same(tmp_path):
    typed = SMALLEST.replace("\n", "\r\n").replace('"PACS"', '"PACS "').replace("4242", '"4242"')
    assert load(tmp_path, typed, "utf-8-sig") == load(tmp_path, SMALLEST)


def test_the_example_config_shows_the_true_defaults(tmp_path):
    example, defaults = load_config(ROOT / "amdnode/example.toml"), load(tmp_path, SMALLEST)
    for key in ("keep_days", "min_free_gb", "shadow", "listener", "analysis", "graders", "console"):
        assert getattr(example, key) == getattr(defaults, key)


def test_the_examples_load_with_every_setting_switched_on(tmp_path):
    text = re.sub(r"(?m)^# (?=\[|\w+ = )", "", (ROOT / "amdnode/example.toml").read_text())
    config = load(tmp_path, text.replace("what `amdnode password` prints", hashed("secret")))
    assert (config.listener.tls.ca, config.archive.retrieve) == (tmp_path / "hospital-ca.pem", "move")
    assert load_config(ROOT / "deploy/compose/amdnode.toml").listener.host == "0.0.0.0"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("port = 11112", "prot = 11112", "listener.prot is not a setting. Did you mean port?"),
        ("port = 11112", "port = 70000", "listener.port = 70000 is wrong: it should be less than or equal to 65535"),
        ("port = 11112", "port = true", "listener.port = True is wrong"),
        ("port = 11112", "quiet_seconds = nan", "listener.quiet_seconds"),
        ("port = 11112", "keep_days = 3", "Move it to the top"),
        ("port = 4242", "", "destinations[1].port is missing. Add a line such as port = 4242"),
        ('data_dir = "data"', "", "data_dir is missing. Add"),
        ('"data"', '""', "data_dir = '' is wrong"),
        ('"PACS"', '"A_TITLE_THAT_IS_TOO_LONG"', "senders[1].ae_title"),
        ('"localhost"', '"localhost:4242"', "with no port"),
        ("4242\n", '4242\nresults = "pdf"', "must be a list in square brackets"),
        ("4242\n", '4242\nresults = ["jpeg"]', "'seg', 'sr', 'pdf' or 'images'"),
        ("4242\n", '4242\n[console]\nhost = "0.0.0.0"', "needs tls and at least one [[console.users]]"),
        ("4242\n", '4242\n[[console.users]]\nname = "a"\npassword_hash = "hunter2"', "password_hash is wrong"),
        ("4242\n", '4242\n[[web_destinations]]\nname = "a"\nurl = "http://pacs/web"', "starting with https://"),
        ("4242\n", '4242\n[analysis.cluster]\nscheduler = "tcp://far:8786"', "together with tls"),
        ("port = 11112", 'tls = { certificate = "a", key = "b" }', "listener.tls.ca is missing"),
        ('data_dir = "data"', 'data_dir = "data"\nshadow = "no"', "shadow = 'no' is wrong"),
        (SMALLEST[SMALLEST.index("[[dest") :], "", "[[destinations]], with double brackets"),
        ("[[senders]]", "[senders]", "[[senders]], with double brackets"),
        ("[listener]", "[[listener]]", "listener must be a section"),
        ('"PACS"', "PACS", "line 7"),
        ("4242\n", '4242\n[[destinations]]\nae_title="ARCHIVE"\nhost="b"\nport=1', "give each a different name"),
    ],
)
def test_a_wrong_config_names_the_key_and_the_fix(tmp_path, old, new, message):
    with pytest.raises(UserError) as error:
        load(tmp_path, SMALLEST.replace(old, new))
    assert message in str(error.value)
