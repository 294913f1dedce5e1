#!/usr/bin/env bash
# Installs amdnode as a systemd service, or upgrades it. The config and the data are never touched.
set -euo pipefail

usage() {
    cat <<'END'
Usage: install.sh [--wheels DIR] [--root DIR]    install or upgrade, as root
       install.sh --make-wheels DIR              in a checkout with internet: make a folder that installs without it

  --wheels DIR   take every package from DIR. A copy of this script inside such a folder does so by itself
  --root DIR     put everything under DIR and leave users and systemd alone, to try it out
  PYTHON=...     the Python 3.14 to use; python3.14 if not set
END
    exit "$1"
}
fail() { echo "install.sh: $*" >&2; exit 1; }

here=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3.14} root='' wheels='' make_wheels=''
compgen -G "$here/amdnode-*.whl" >/dev/null && wheels=$here
while (($#)); do
    case $1 in
        --wheels) wheels=$(realpath -e "${2:?}") ;;
        --make-wheels) make_wheels=$(realpath -m "${2:?}") ;;
        --root) root=$(realpath -m "${2:?}") ;;
        -h | --help) usage 0 ;;
        *) usage 2 >&2 ;;
    esac
    shift 2
done
unit=$here/../systemd/amdnode.service
[[ -f $here/amdnode.service ]] && unit=$here/amdnode.service
"$python" -c 'import ensurepip, sys; sys.exit(sys.version_info[:2] != (3, 14))' 2>/dev/null ||
    fail "needs Python 3.14 with venv, and $python is not that. Install it, or name it with PYTHON=..."
if [[ $make_wheels || ! $wheels ]]; then
    read -r headers < <("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    read -r compiler _ <<<"${CXX:-c++}"
    command -v "$compiler" >/dev/null && [[ -f $headers/Python.h ]] ||
        fail "needs a C++ compiler and Python's headers to build pyjpegls (with apt: g++ and python3.14-dev).
To keep compilers off this machine, use --make-wheels on another."
fi
umask 022

if [[ $make_wheels ]]; then
    scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT
    "$python" -m venv "$scratch"
    rm -f "$make_wheels"/amdnode-*.whl
    "$scratch/bin/pip" wheel --quiet --constraint "$here/constraints.txt" --wheel-dir "$make_wheels" "$here/..[cluster]"
    cp "$here/install.sh" "$here/constraints.txt" "$unit" "$make_wheels"
    echo "Copy $make_wheels to a machine of this kind and Python version, and run install.sh inside it."
    exit
fi

[[ $root || $EUID == 0 ]] || fail "run this as root, or try it out with --root DIR"
home=$root/opt/amdnode config=$root/etc/amdnode/amdnode.toml data=$root/var/lib/amdnode
[[ $root ]] || id amdnode &>/dev/null ||
    useradd --system --user-group --home-dir "$data" --no-create-home --shell /usr/sbin/nologin amdnode

# Each run builds a fresh environment and switches to it only once it works.
mkdir -p "$home"
release=$(mktemp -d "$home/release-$(date +%Y%m%d)-XXXX") && chmod 755 "$release"
trap 'rm -rf "$release"' EXIT
"$python" -m venv "$release"
package=("$here/..[cluster]")
[[ $wheels ]] && package=(--no-index --find-links "$wheels" "amdnode[cluster]")
"$release/bin/pip" install --quiet --disable-pip-version-check --constraint "$here/constraints.txt" "${package[@]}"
as_service=()
[[ $root ]] || as_service=(runuser -u amdnode --)
(cd / && "${as_service[@]}" "$release/bin/python" -c 'from amdnode.nets.engine import Models; Models().load()') ||
    fail "the new environment does not run as the service's user, so nothing was changed. Is $python outside a home folder?"
[[ -e $config ]] || "$release/bin/amdnode" init "$config" >/dev/null
"$release/bin/python" -c 'import pathlib, sys, amdnode.config.file as c; c.load_config(pathlib.Path(sys.argv[1]))' "$config" ||
    fail "the new version cannot read $config, so nothing was changed"
trap - EXIT
previous=$(readlink "$home/current" || true)
ln -sfn "$(basename "$release")" "$home/next" && mv -T "$home/next" "$home/current"
install -d -m 700 "$data"
install -D -m 644 "$unit" "$root/etc/systemd/system/amdnode.service"
mkdir -p "$root/usr/local/bin" && ln -sfn "$home/current/bin/amdnode" "$root/usr/local/bin/amdnode"

if [[ ! $root ]]; then
    chown amdnode: "$data"
    chgrp amdnode "$config"
    if [[ -d /run/systemd/system ]]; then
        systemctl daemon-reload
        systemctl try-restart amdnode
    fi
fi
find "$home" -maxdepth 1 -name 'release-*' ! -name "$(basename "$release")" ! -name "$previous" -exec rm -rf {} +
echo "Installed $("$release/bin/amdnode" --version)."
[[ $previous ]] || echo "Next: name your PACS in $config, run 'amdnode check', then 'systemctl enable --now amdnode'."
