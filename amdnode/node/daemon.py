"""The node as a process: it starts, reloads on SIGHUP, feeds systemd's watchdog, and drains on SIGTERM."""

import os
import queue
import signal
import time
from contextlib import closing, suppress
from pathlib import Path

import structlog

from amdnode import __version__
from amdnode.config.file import load_config
from amdnode.node.ledger import integrity, spool, state
from amdnode.node.ledger.database import Ledger, LedgerFault
from amdnode.node.receiving.intake import take_up_spool
from amdnode.node.service import ConsoleServer, Service
from amdnode.node.systemd import notify, watchdog_seconds
from amdnode.support.errors import UserError

log = structlog.get_logger()


def run(config_file: Path, console: ConsoleServer) -> None:
    """Whatever is unfinished at the end is taken up again at the next start."""
    os.umask(0o077)
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.put(number))
    config = load_config(config_file)
    with spool.occupy(config.data_dir), closing(Ledger(config.data_dir)) as ledger:
        integrity.require_whole_or_new(config.data_dir)
        ledger.migrate()
        take_up_spool(ledger)
        for unfiled in spool.unknown_files(ledger, spool.RESULTS):
            unfiled.unlink()
        state.remove(ledger, state.FAILED_RELOAD)
        service = Service(config, ledger, console)
        try:
            service.apply(config)
            log.info(
                "listening", version=__version__, **config.listener.model_dump(exclude={"tls"}), shadow=config.shadow
            )
            notify("READY=1")
            while _watch(service, signals) == signal.SIGHUP:
                _reload(service, config_file)
        finally:
            notify("STOPPING=1")
            service.drain()
    log.info("stopped")


def _watch(service: Service, signals: queue.SimpleQueue[int]) -> int:
    """Until a signal comes."""
    while True:
        if faults := service.faults():
            log.error("unhealthy", faults=faults)
        else:
            notify("WATCHDOG=1")
        notify(f"STATUS={'; '.join(service.troubles()) or 'Healthy'}")
        with suppress(queue.Empty):
            return signals.get(timeout=watchdog_seconds())


def _reload(service: Service, config_file: Path) -> None:
    notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
    try:
        service.apply(load_config(config_file))
        state.remove(service.ledger, state.FAILED_RELOAD)
        log.info("reloaded")
    except UserError as error:
        log.error("reload failed; the old config stays", problem=str(error))
        with suppress(LedgerFault):  # which health reports by itself
            state.put(service.ledger, state.FAILED_RELOAD)
    notify("READY=1")
