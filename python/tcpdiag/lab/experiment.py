"""One transfer across one plan's network, from building it to taking it down."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from tcpdiag.lab import firewall, meter, relay, shaping, tools
from tcpdiag.lab.mover import Orders
from tcpdiag.lab.network import Network, address_of
from tcpdiag.lab.plan import End, Plan
from tcpdiag.lab.sandbox import Sandbox
from tcpdiag.lab.wakefulness import cores_to_keep_awake, keep_awake
from tcpdiag.model.errors import CaptureError

_PACKAGES = {"ip": "iproute2", "tc": "iproute2", "nft": "nftables", "setpriv": "util-linux"}
_LISTEN_TIMEOUT_S = 10
# A tool whose connection is dead never ends by itself. This allows for a lost packet or two in
# its opening and closing exchanges.
_OVERTIME_S = 1.5
_OVERTIME_ROUND_TRIPS = 12
_CLOSING_ROUND_TRIPS = 5
# Lets traffic that is "already there" leave slow start first.
_HEAD_START_S = 0.5


@dataclass(frozen=True)
class Outcome:
    measured: tools.Measured
    tool_output: str
    relay: relay.RelayCounts
    firewall: firewall.FirewallCounts
    course: meter.Course = field(default_factory=meter.Course)


def check_requirements(plan: Plan) -> None:
    if os.geteuid() != 0:
        raise CaptureError("The lab needs root to make network namespaces. Run it with sudo.")
    needed = _PACKAGES | ({"iperf3": "iperf3"} if plan.tool == "iperf3" else {})
    for program, package in needed.items():
        if not shutil.which(program):
            raise CaptureError(f"The lab needs {program}. Install the {package} package.")
    if not os.access(relay.PROGRAM, os.X_OK):
        raise CaptureError("The lab's relay was not built. Run make, or install tcpdiag again.")


def _await_listener(server: subprocess.Popen[bytes]) -> None:
    deadline_s = time.monotonic() + _LISTEN_TIMEOUT_S
    while server.poll() is None and time.monotonic() < deadline_s:
        # The namespace is new, so the first TCP socket in use there is the listener.
        with suppress(OSError):
            for table in Path(f"/proc/{server.pid}/net").glob("sockstat*"):
                if any(
                    line.startswith("TCP") and line.split()[2] != "0"
                    for line in table.read_text().splitlines()
                ):
                    return
        time.sleep(0.003)
    raise CaptureError("The lab's server did not start listening. Check that iperf3 runs here.")


class Experiment:
    """Use `built`, attach any observers, `start`, poll `finished`, then take the `outcome`."""

    def __init__(self, plan: Plan, seconds: float, cleanup: ExitStack) -> None:
        self.plan, self.seconds = plan, seconds
        self.sandbox = Sandbox()
        cleanup.callback(self.sandbox.close)
        self.network = Network(plan, self.sandbox, cleanup)
        self.network["router"].batch("tc", shaping.router_commands(plan))
        self._ruleset = firewall.ruleset(plan)
        self._timer = cleanup.enter_context(ThreadPoolExecutor())
        self._stopping = Event()
        cleanup.callback(self._stopping.set)
        self._late_faults: list[Future[None]] = []
        self._ends: dict[End, subprocess.Popen[bytes]] = {}
        if not plan.fault_at_s:
            self._load_rules()
        if not plan.host_fault_at_s:
            self._shape_sender()

    def start(self) -> None:
        plan = self.plan
        _await_listener(self._start_end(plan.server))
        self._start_relay()
        if plan.has_cross_traffic:
            self._start_cross_traffic()
        self._start_end(plan.client)
        self._course = self._timer.submit(meter.follow, plan, self.network, self._stopping)
        self._schedule_faults(self._ends["receiver"])
        round_trips = _OVERTIME_ROUND_TRIPS + (plan.streams if plan.tool == "iperf3" else 0)
        overtime_s = _OVERTIME_S + round_trips * max(plan.rtt_s, plan.new_rtt_s)
        overtime_s += _CLOSING_ROUND_TRIPS * plan.back_queue_s + plan.stall_s
        self._deadline_s = time.monotonic() + self.seconds + overtime_s

    def serve(self) -> subprocess.Popen[bytes]:
        """In place of `start`: a lasting iperf3 server at the receiver, for the caller's client."""
        command = ["iperf3", "--server", "--port", str(tools.PORT)]
        server = self.sandbox.spawn(self.network["receiver"], command)
        _await_listener(server)
        self._start_relay()
        if self.plan.has_cross_traffic:
            self._start_cross_traffic()
        self._schedule_faults(server)
        return server

    def stop_relay(self) -> relay.RelayCounts:
        """In place of `outcome`, after `serve`."""
        return self._relay.stop()

    def finished(self) -> bool:
        end = tools.reporting_end(self.plan)
        ended = self._ends[end].poll() is not None
        # The mover reports when time is up, although its buffers may take long to drain.
        reported = self.plan.tool == "mover" and (self.sandbox.folder / end).stat().st_size > 0
        return ended or reported or time.monotonic() > self._deadline_s

    def outcome(self) -> Outcome:
        """Stops the transfer if it still runs, so detach any observers first."""
        self._stopping.set()
        for fault in self._late_faults:
            fault.result()
        end = tools.reporting_end(self.plan)
        self._ends[end].terminate()
        with suppress(subprocess.TimeoutExpired):
            self._ends[end].wait(1)
        output = (self.sandbox.folder / end).read_text()
        counts = firewall.read_counts(self.network) if self._ruleset else firewall.FirewallCounts()
        measured = tools.measured(self.plan, output)
        return Outcome(measured, output, self._relay.stop(), counts, self._course.result())

    def wait(self) -> None:
        while not self.finished():
            time.sleep(0.02)

    def run(self) -> Outcome:
        self.start()
        self.wait()
        return self.outcome()

    def _start_relay(self) -> None:
        keep_awake(cores_to_keep_awake(), self.sandbox, self.network["router"])
        self._relay = relay.Relay(self.plan, self.network, self.sandbox)

    def _schedule_faults(self, receiver: subprocess.Popen[bytes]) -> None:
        def after(delay_s: float, begin: Callable[[], None]) -> None:
            if not self._stopping.wait(delay_s):
                begin()

        def freeze() -> None:
            receiver.send_signal(signal.SIGSTOP)
            self._stopping.wait(self.plan.freeze_s)
            receiver.send_signal(signal.SIGCONT)

        for delay_s, begin in (
            (self.plan.fault_at_s, self._load_rules),
            (self.plan.host_fault_at_s, self._shape_sender),
            (self.plan.freeze_at_s, freeze),
        ):
            if delay_s:
                self._late_faults.append(self._timer.submit(after, delay_s, begin))

    def _shape_sender(self) -> None:
        self.network["sender"].batch("tc", shaping.sender_commands(self.plan))

    def _load_rules(self) -> None:
        if self._ruleset:
            self.network["router"].run(["nft", "--file", "-"], self._ruleset)

    def _start_end(self, end: End) -> subprocess.Popen[bytes]:
        address = address_of(self.plan, self.plan.server)
        command = tools.command(self.plan, end, address, self.seconds, self.sandbox)
        with (self.sandbox.folder / end).open("wb") as output:
            self._ends[end] = self.sandbox.spawn(self.network[end], command, stdout=output)
        return self._ends[end]

    def _start_cross_traffic(self) -> None:
        plan = self.plan
        origin, target = ("far", "near") if plan.cross_goes_back else ("near", "far")
        sink = Orders(
            sends=False,
            listens=True,
            address=address_of(plan, target),
            port=tools.PORT,
            seconds=2 * self.seconds + _LISTEN_TIMEOUT_S,
            streams=plan.cross_streams,
        )
        if plan.cross_streams:
            _await_listener(self.sandbox.spawn(self.network[target], tools.mover_command(sink)))
        source = sink._replace(
            sends=True, listens=False, delay_s=plan.fault_at_s, udp_bps=plan.cross_udp_bps
        )
        if plan.cross_goes_back:  # BBR would leave the queue nearly empty
            source = source._replace(congestion_control="cubic")
        self.sandbox.spawn(self.network[origin], tools.mover_command(source))
        if not plan.fault_at_s:
            time.sleep(_HEAD_START_S)


@contextmanager
def built(plan: Plan, seconds: float) -> Iterator[Experiment]:
    check_requirements(plan)
    with ExitStack() as cleanup:
        try:
            experiment = Experiment(plan, seconds, cleanup)
        except OSError as error:
            raise CaptureError(
                f"The lab could not be built: {error}. It needs full root and /dev/net/tun."
            ) from error
        yield experiment
