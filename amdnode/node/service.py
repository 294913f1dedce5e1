"""The running node: its parts, which of them a new config replaces, and its health."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import structlog
from sqlalchemy.exc import SQLAlchemyError

from amdnode.config.settings import AnalysisSettings, Config
from amdnode.grading.files import load_protocol
from amdnode.grading.protocol import Protocol
from amdnode.nets.bundle import read_bundles, site_lesion_names
from amdnode.nets.device import require_device
from amdnode.node import health
from amdnode.node.analysis.dispatch import Dispatcher
from amdnode.node.analysis.failures import reanalyse_due
from amdnode.node.delivery.outbox import Outbox
from amdnode.node.ledger import findings, integrity, retention, state
from amdnode.node.ledger.database import Ledger, LedgerFault
from amdnode.node.periodic import PeriodicTask, repeating, wait_until
from amdnode.node.receiving import catch_up
from amdnode.node.receiving.intake import is_short_of_space
from amdnode.node.receiving.listener import StorageScp
from amdnode.node.receiving.pull import PriorFetcher
from amdnode.node.receiving.transfers import Transfers
from amdnode.node.review import verified, worklist
from amdnode.node.tls import client_context, server_context
from amdnode.support.errors import UserError
from amdnode.support.logs import describe
from amdnode.workers.local import Worker
from amdnode.workers.on_call import OnCallWorker

log = structlog.get_logger()
DRAIN_SECONDS = 60
_TICK_SECONDS, _QUIET_TICK_SECONDS = 0.25, 0.1
_PATIENCE_SECONDS = 300
_FETCH_PATIENCE_SECONDS = 4 * 3600
ConsoleServer = Callable[["Service"], AbstractContextManager[None]]
Part = Callable[[Config], AbstractContextManager[None]]


class Service:
    def __init__(self, config: Config, ledger: Ledger, console: ConsoleServer) -> None:
        self.config, self.ledger, self._console = config, ledger, console
        self.protocol = protocol_of(config.analysis)
        self.uploads = Transfers()  # over STOW-RS
        self._listener = StorageScp(config, ledger)
        self._dispatcher = Dispatcher(
            config, ledger, lambda: [*self._listener.transfers.current(), *self.uploads.current()]
        )
        self._tasks: dict[str, list[PeriodicTask]] = {}
        self._running: dict[Part, tuple[object, ExitStack]] = {}
        self._deadline = 0.0

    def apply(self, config: Config) -> None:
        """Start the parts whose settings differ from those they run with. After an error the old config runs on."""
        if config.data_dir != self.config.data_dir:
            raise UserError("data_dir cannot change while the node runs. Restart it.")
        wanted, before = self._parts(config), (self.config, {part: key for part, (key, _) in self._running.items()})
        self._deadline = time.monotonic() + DRAIN_SECONDS
        try:
            self._switch(config, wanted)
        except UserError:
            self._switch(*before)
            raise

    def drain(self) -> None:
        """Let objects that are arriving, the analyses in hand and their deliveries finish, within DRAIN_SECONDS."""
        self._deadline = time.monotonic() + DRAIN_SECONDS
        self._listener.stop_accepting()
        for _, stack in reversed(self._running.values()):
            stack.close()

    def faults(self) -> list[str]:
        """What a restart may mend. The watchdog is fed while there is none, so no peer's outage may count."""
        faults = [f"{task.name} is stuck" for task in self._all_tasks() if task.is_stuck and not task.waits_for_peer]
        if not self._listener.is_listening():
            faults.append("the listener is down")
        return faults

    def troubles(self) -> list[str]:
        """Faults, and all else that keeps the node from taking or finishing work. /healthz passes with none."""
        troubles = self.faults()
        for task in self._all_tasks():
            if task.is_stuck:
                troubles.append(f"{task.name} is stuck")
            elif task.problem:
                troubles.append(f"{task.name} fails: {task.problem}")
        if is_short_of_space(self.config):
            troubles.append("the disk is nearly full")
        try:
            with self.ledger.reading() as session:
                troubles += health.problems(session, self.config, self.ledger.clock())
        except (LedgerFault, SQLAlchemyError) as error:
            troubles.append(f"the ledger cannot be read: {describe(error)}")
        return list(dict.fromkeys(troubles))

    def _parts(self, config: Config) -> dict[Part, object]:
        """Each part, with the settings and file contents that it depends on. Raises if one of those files is bad."""
        for peer in (*config.recipients, *filter(None, [config.archive])):
            if peer.tls:
                client_context(peer.tls)
        analysis, listener = config.analysis, config.listener
        require_device(analysis.device)
        models = [bundle.identity for bundle in read_bundles(analysis.models_dir).values()]
        return {
            self._delivering: (listener.ae_title, config.recipients, config.shadow),
            self._housekeeping: config,
            self._analysing: (analysis, models, protocol_of(analysis).identity),
            self._listening: (listener.model_dump(exclude={"quiet_seconds"}), _certificates(listener.tls)),
            self._fetching: (config.archive, listener, config.min_free_gb),  # after the listener, which C-MOVE needs
            self._showing: (config.console, _certificates(config.console.tls)),
        }

    def _switch(self, config: Config, wanted: dict[Part, object]) -> None:
        for part in reversed(list(self._running)):
            if self._running[part][0] != wanted.get(part):
                self._running.pop(part)[1].close()
        self.config = self._listener.config = self._dispatcher.config = config
        for part, key in wanted.items():
            if part not in self._running:
                (stack := ExitStack()).enter_context(part(config))
                self._running[part] = key, stack
        self._running = {part: self._running[part] for part in wanted}

    @contextmanager
    def _delivering(self, config: Config) -> Iterator[None]:
        tasks = []
        for destination in () if config.shadow else config.recipients:
            outbox = Outbox(self.ledger, config.listener.ae_title, destination, lambda: self.protocol)
            name = f"delivery to {destination.key}"
            tasks.append(PeriodicTask(name, outbox.deliver_due, _TICK_SECONDS, _PATIENCE_SECONDS, waits_for_peer=True))
            outbox.on_progress = tasks[-1].beat
        with self._repeating("delivery", tasks):
            yield
            time.sleep(2 * _TICK_SECONDS)  # one more turn, for what the last analysis has just queued
            wait_until(lambda: not any(task.busy for task in tasks), self._time_left() / 2)

    @contextmanager
    def _housekeeping(self, config: Config) -> Iterator[None]:
        every, damage = 3600 if config.keep_days >= 1 else 5, integrity.DamageWatch(config.data_dir)
        tasks = [
            PeriodicTask("purging", partial(retention.purge, self.ledger, config.keep_days), every, 3600),
            PeriodicTask("clearing findings", self._clear_findings, 10, 3600),
            PeriodicTask("queueing failed analyses", partial(reanalyse_due, self.ledger), 5, _PATIENCE_SECONDS),
            PeriodicTask("verified reports", lambda: verified.issue_due(self.ledger, config, self.protocol), 1, 3600),
            PeriodicTask("the quality sample", partial(worklist.expire_sample, self.ledger, config.graders), 600, 3600),
            PeriodicTask("reading the ledger", damage.check_if_due, 5, 3600),
            PeriodicTask("writing the ledger", partial(integrity.require_writable, config.data_dir), 2, 3600),
        ]
        with self._repeating("housekeeping", tasks):
            yield

    def _clear_findings(self) -> None:
        self._dispatcher.drafts.drop_forgotten(self.ledger)
        findings.sweep(self.ledger, 0 if is_short_of_space(self.config, findings.MOST_BYTES) else findings.MOST_BYTES)

    @contextmanager
    def _fetching(self, config: Config) -> Iterator[None]:
        task, tasks = partial(PeriodicTask, patience=_FETCH_PATIENCE_SECONDS, waits_for_peer=True), []
        if config.archive and config.archive.fetch_priors:
            tasks.append(task("fetching priors", PriorFetcher(config, self.ledger).fetch_next, 1))
        if config.archive and config.archive.catch_up:
            tasks.append(task("catching up", catch_up.CatchUp(config, self.ledger).run, catch_up.INTERVAL_SECONDS))
        else:
            state.remove(self.ledger, state.LAST_RECEIVING)  # or switching it on again would fetch all since then
        with self._repeating("fetching", tasks):
            yield

    @contextmanager
    def _analysing(self, config: Config) -> Iterator[None]:
        settings = config.analysis
        tasks: list[PeriodicTask] = []
        self.protocol = protocol_of(settings)
        patience = 3 * settings.image_seconds + _PATIENCE_SECONDS

        def employ(worker: Any, step: Callable[[], bool], every: float) -> None:
            stack.enter_context(closing(worker))
            tasks.append(PeriodicTask("analysis", partial(self._then_deliver, step), every, patience))
            worker.on_progress = tasks[-1].beat

        with ExitStack() as stack:
            stack.callback(self._dispatcher.drafts.clear)  # they are of these models and this protocol
            for _ in range(settings.workers):
                worker: Any
                if settings.cluster:
                    worker = cluster_worker(settings, self.protocol)
                else:
                    worker = Worker(settings, self.protocol, serving=True)
                prepare = None if settings.cluster else worker.prepare
                employ(worker, partial(self._dispatcher.analyse_next, worker.analyse, prepare), _QUIET_TICK_SECONDS)
            if not settings.cluster:
                reporter = OnCallWorker(settings, self.protocol)
                employ(reporter, partial(self._dispatcher.report_next, reporter.analyse), _TICK_SECONDS)
            with self._repeating("analysis", tasks):
                yield

    def _then_deliver(self, step: Callable[[], bool]) -> bool:
        if analysed := step():
            for task in self._tasks.get("delivery", ()):
                task.wake()
        return analysed

    @contextmanager
    def _listening(self, config: Config) -> Iterator[None]:
        self._listener = listener = StorageScp(config, self.ledger)
        listener.start()
        yield
        listener.stop_accepting()
        wait_until(lambda: not listener.transfers.current(), self._time_left() / 2)
        listener.stop()

    @contextmanager
    def _showing(self, config: Config) -> Iterator[None]:
        with ExitStack() as stack:
            if config.console.enabled:
                stack.enter_context(self._console(self))
            yield

    @contextmanager
    def _repeating(self, name: str, tasks: list[PeriodicTask]) -> Iterator[None]:
        self._tasks[name] = tasks
        with repeating(tasks, self._time_left):
            yield

    def _all_tasks(self) -> list[PeriodicTask]:
        return [task for tasks in self._tasks.copy().values() for task in tasks]

    def _time_left(self) -> float:
        return self._deadline - time.monotonic()


def _certificates(tls: Any) -> list[bytes]:
    """Their content, so that a reload takes up renewed ones."""
    if not tls:
        return []
    server_context(tls)
    return [path.read_bytes() for _, path in tls]


def protocol_of(settings: AnalysisSettings) -> Protocol:
    return load_protocol(settings.protocols_dir, site_lesion_names(settings.models_dir))


def cluster_worker(settings: AnalysisSettings, protocol: Protocol) -> Any:
    try:
        from amdnode.workers import cluster
    except ModuleNotFoundError as error:
        raise UserError(
            f'analysis.cluster needs {error.name}. In the checkout, run: pip install ".[cluster]"'
        ) from None
    return cluster.ClusterWorker(settings, protocol)
