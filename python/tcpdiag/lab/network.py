"""A chain of namespaces: sender, [near], the relay, router, [far], receiver.

`near` cuts up the packets of a sender with offloads. Other people's traffic runs from `near` to
`far`, so that it shares the path and touches neither end host. On a fast path, a veth
from `near` to the router takes the data past the relay.
"""

import io
from contextlib import ExitStack
from pathlib import Path

from tcpdiag.lab.plan import AMPLE_BUFFER_BYTES, Plan
from tcpdiag.lab.sandbox import Namespace, Sandbox
from tcpdiag.lab.tap import open_tap, pose_as_gigabit_nic

NIC = "eth0"
TO_SENDER, TO_RECEIVER = "to-sender", "to-receiver"
# Holds any burst until the relay reads it.
_TAP_QUEUE_PACKETS = 20_000
# On each link, host 1 is nearer the sender and host 2 nearer the receiver.
_UPSTREAM, _DOWNSTREAM = 1, 2
_FIRST_LEG_HOST = 10
_BYPASS = "bypass"


def _mac(host: int) -> str:
    return f"02:00:00:00:00:{host:02x}"


# The relay leaves the source address as it is only on the first of its legs.
FIRST_LEG_MAC = _mac(_UPSTREAM)


def _device(role: str, towards: str) -> str:
    return NIC if role in ("sender", "receiver") else towards


def _roles(plan: Plan) -> list[str]:
    near = ["near"] if plan.offload or plan.fast or plan.has_cross_traffic else []
    far = ["far"] if plan.has_cross_traffic else []
    return ["sender", *near, "router", *far, "receiver"]


def _address(plan: Plan, link: int, host: int) -> str:
    if plan.ipv6:
        return f"2001:db8:{link + 1}::{host}"
    if link == 0:
        return f"192.0.2.{host}"
    if link == len(_roles(plan)) - 2:
        return f"198.51.100.{host}"
    return f"203.0.113.{32 * link + host}"


def address_of(plan: Plan, role: str) -> str:
    index = _roles(plan).index(role)
    return _address(plan, index - 1, _DOWNSTREAM) if index else _address(plan, 0, _UPSTREAM)


def leg_gateway(plan: Plan, leg: int) -> str:
    return _address(plan, _roles(plan).index("router"), _FIRST_LEG_HOST + leg)


class Network:
    def __init__(self, plan: Plan, sandbox: Sandbox, files: ExitStack) -> None:
        self._plan = plan
        self._roles = _roles(plan)
        self._nodes = sandbox.add_namespaces(self._roles)
        before_relay = self._roles[self._roles.index("router") - 1]
        self._tap_ends = [(before_relay, _device(before_relay, TO_RECEIVER)), ("router", TO_SENDER)]
        for role in self._roles:
            self[role].set_sysctls(self._sysctls(role))
        self.taps: list[io.FileIO] = [
            files.enter_context(open_tap(self[role], device)) for role, device in self._tap_ends
        ]
        for index, role in enumerate(self._roles):
            self[role].batch("ip", self._ip_commands(index))
        if plan.nic_bps:
            pose_as_gigabit_nic(self["sender"], NIC, plan.nic_bps, plan.half_duplex)

    def __getitem__(self, role: str) -> Namespace:
        return self._nodes[role]

    def tap_drops(self) -> int:
        """Packets lost because the relay did not read them in time."""
        drops = 0
        for role, device in self._tap_ends:
            with self[role].entered(), Path("/proc/thread-self/net/dev").open() as table:
                rows = dict(line.strip().split(":") for line in table if ":" in line)
            drops += int(rows[device].split()[11])
        return drops

    def _sysctls(self, role: str) -> dict[str, object]:
        plan = self._plan
        values: dict[str, object] = {}
        if role not in ("sender", "receiver"):
            family, forwarding = (
                ("ipv6", "conf.all.forwarding") if plan.ipv6 else ("ipv4", "ip_forward")
            )
            values[f"net.{family}.{forwarding}"] = 1
            values[f"net.{family}.fib_multipath_hash_policy"] = 1  # by ports too
        if plan.fast and role in ("near", "router"):  # the two directions take different links
            values |= {f"net.ipv4.conf.{each}.rp_filter": 0 for each in ("all", "default")}
        send = plan.send_buffer_limit_bytes if role == "sender" else AMPLE_BUFFER_BYTES
        receive = plan.receive_buffer_limit_bytes if role == "receiver" else AMPLE_BUFFER_BYTES
        return values | {
            "net.ipv4.tcp_wmem": f"4096 {min(send, 16384)} {send}",
            "net.ipv4.tcp_rmem": f"4096 {min(receive, 131072)} {receive}",
            "net.ipv4.tcp_window_scaling": int(plan.window_scaling_removed_by != role),
            "net.ipv4.tcp_sack": int(plan.sack_removed_by != role),
            "net.ipv4.tcp_ecn": 1 if plan.ecn else 2,
        }

    def _ip_commands(self, index: int) -> list[str]:
        role = self._roles[index]
        commands = ["link set lo up"]
        if index > 0:
            commands += self._attach(role, _device(role, TO_SENDER), index - 1, _DOWNSTREAM)
        if role != "receiver":
            device, following = _device(role, TO_RECEIVER), self._roles[index + 1]
            if following != "router":
                peer = f"{_device(following, TO_SENDER)} netns {self[following].name}"
                commands.append(f"link add {device} type veth peer name {peer}")
            commands += self._attach(role, device, index, _UPSTREAM)
        if self._plan.fast:
            commands += self._bypass(role)
        commands += self._routes(index)
        return commands + self._faulty_route() if role == "router" else commands

    def _attach(self, role: str, device: str, link: int, host: int) -> list[str]:
        peer = _UPSTREAM + _DOWNSTREAM - host
        queue = f"txqueuelen {_TAP_QUEUE_PACKETS}" if (role, device) in self._tap_ends else ""
        suffix = "/64 nodad" if self._plan.ipv6 else "/27"
        return [
            f"link set {device} address {_mac(host)} mtu {self._plan.mtu} {queue} up",
            f"address add {_address(self._plan, link, host)}{suffix} dev {device}",
            f"neighbour add {_address(self._plan, link, peer)} lladdr {_mac(peer)} dev {device}",
        ]

    def _bypass(self, role: str) -> list[str]:
        mtu = f"mtu {self._plan.mtu}"
        if role == "router":
            return [f"link set {_BYPASS} address {_mac(_DOWNSTREAM)} {mtu} up"]
        if role != "near":
            return []
        return [
            f"link add {_BYPASS} type veth peer name {_BYPASS} netns {self['router'].name}",
            # The router must drop single packets, and not whole offloaded batches.
            f"link set {_BYPASS} {mtu} gso_max_segs 1 up",
            f"neighbour add {self._bypass_gateway} lladdr {_mac(_DOWNSTREAM)} dev {_BYPASS}",
        ]

    @property
    def _bypass_gateway(self) -> str:
        return "fe80::2" if self._plan.ipv6 else "169.254.0.2"

    def _routes(self, index: int) -> list[str]:
        # A namespace may not make every algorithm its default, but a route may name any.
        algorithm = f"congctl {self._plan.congestion_control}"
        routes = []
        for link in range(len(self._roles) - 1):
            gateway = (
                _address(self._plan, index, _DOWNSTREAM)
                if link >= index
                else _address(self._plan, index - 1, _UPSTREAM)
            )
            if self._plan.fast and self._roles[index] == "near" and link > index:
                gateway = f"{self._bypass_gateway} dev {_BYPASS} onlink"
            if link not in (index - 1, index):
                subnet = _address(self._plan, link, 0) + ("/64" if self._plan.ipv6 else "/27")
                routes.append(f"route add {subnet} via {gateway} {algorithm}")
        return routes

    def _faulty_route(self) -> list[str]:
        plan = self._plan
        route = f"route add {address_of(plan, 'receiver')}"
        if plan.hidden_mtu and plan.hidden_by == "icmp-filter":
            return [f"{route} dev {TO_RECEIVER} mtu lock {plan.hidden_mtu}"]
        if plan.legs == 1 or plan.leg_choice != "ecmp":
            return []
        gateways = [leg_gateway(plan, leg) for leg in range(plan.legs)]
        return [
            *(
                f"neighbour add {each} lladdr {_mac(_DOWNSTREAM)} dev {TO_RECEIVER}"
                for each in gateways
            ),
            route + "".join(f" nexthop via {each} dev {TO_RECEIVER}" for each in gateways),
        ]
