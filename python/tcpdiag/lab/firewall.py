"""The router's faults, as nftables rules. They see wire-size packets, fresh from the relay."""

import json
from dataclasses import dataclass

from tcpdiag.lab.network import FIRST_LEG_MAC, TO_RECEIVER, Network, leg_gateway
from tcpdiag.lab.plan import Plan

_ONWARD = f'oifname "{TO_RECEIVER}"'
_LOSS_RESOLUTION = 10_000_000
_PORTS = "tcp sport . tcp dport"
_TABLE = """table inet lab {{
    counter hits {{ }}
    set bad_leg {{ type inet_service; flags dynamic; size 65535; }}
    {sets}
    chain forward {{ type filter hook forward priority 0; {forward} }}
    chain output {{ type filter hook output priority 0; {output} }}
}}
"""


@dataclass(frozen=True)
class FirewallCounts:
    hits: int = 0  # packets that a fault dropped or refused
    bad_leg_ports: tuple[int, ...] = ()  # the client's, of connections that took the bad leg


def _client_port(plan: Plan) -> str:
    return "tcp sport" if plan.client == "sender" else "tcp dport"


def _on_bad_leg(plan: Plan) -> str:
    choice = {
        "ecmp": f"rt {'ip6' if plan.ipv6 else 'ip'} nexthop {leg_gateway(plan, 0)}",
        "hash": f"jhash tcp sport . tcp dport mod {plan.legs} seed {plan.seed} == 0",
        "port": f"{_client_port(plan)} & {plan.legs - 1} == 0",
        "uneven": f"ether saddr {FIRST_LEG_MAC}",
    }
    return f"{choice[plan.leg_choice]} add @bad_leg {{ {_client_port(plan)} }}"


def _connection_sets(plan: Plan) -> list[str]:
    names = [f"{kind}{number}" for number in range(plan.early_losses) for kind in ("sent", "hit")]
    return [*names, "policed"] if plan.flow_limit_bps else names


def _over(plan: Plan, rate_bps: float) -> str:
    """In packets, because nftables adds a whole second's worth to a bucket given in bytes."""
    rate = round(rate_bps / 8 / plan.frame_bytes)
    bucket = round(plan.bucket_bytes / plan.frame_bytes)
    return f"limit rate over {rate}/second burst {bucket} packets"


def _forward_rules(plan: Plan) -> list[str]:
    rules = []
    drop = "counter name hits drop"
    if plan.window_scaling_removed_by == "firewall":
        rules.append("tcp flags syn reset tcp option window")
    if plan.sack_removed_by == "firewall":
        rules.append("tcp flags syn reset tcp option sack-perm")
    if plan.hidden_mtu and plan.hidden_by == "switch":
        rules.append(f"meta length > {plan.hidden_mtu} {drop}")
    if plan.burst_packets and plan.legs > 1:  # the relay drops them
        rules.append(f"{_ONWARD} {_on_bad_leg(plan)}")
    if plan.loss_share and not plan.burst_packets:
        leg = _on_bad_leg(plan) if plan.legs > 1 else ""
        losing = round(plan.loss_share * _LOSS_RESOLUTION)
        rules.append(f"{_ONWARD} {leg} numgen random mod {_LOSS_RESOLUTION} < {losing} {drop}")
    if plan.policed_bps:
        rules.append(f"{_ONWARD} {_over(plan, plan.policed_bps)} {drop}")
    if plan.flow_limit_bps and plan.bucket_bytes:
        over = _over(plan, plan.flow_limit_bps)
        rules.append(f"{_ONWARD} add @policed {{ {_PORTS} {over} }} {drop}")
    for number in range(plan.early_losses):
        quota = f"quota over {(number + 1) * plan.early_loss_bytes} bytes"
        rules.append(
            f"{_ONWARD} {_PORTS} != @hit{number} add @sent{number} {{ {_PORTS} {quota} }} "
            f"add @hit{number} {{ {_PORTS} }} {drop}"
        )
    if plan.cut == "drop":
        rules.append(drop)
    if plan.cut == "reset":
        rules.append("meta l4proto tcp counter name hits reject with tcp reset")
    return rules


def ruleset(plan: Plan) -> str | None:
    forward = _forward_rules(plan)
    output = []
    if plan.hidden_mtu and plan.hidden_by == "icmp-filter":
        too_big = "icmpv6 type packet-too-big" if plan.ipv6 else "icmp type destination-unreachable"
        output.append(f"{too_big} counter name hits drop")
    if not forward and not output:
        return None
    kind = "type inet_service . inet_service; flags dynamic; size 65535;"
    return _TABLE.format(
        sets="\n".join(f"set {name} {{ {kind} }}" for name in _connection_sets(plan)),
        forward="".join(f"{rule}; " for rule in forward),
        output="".join(f"{rule}; " for rule in output),
    )


def read_counts(network: Network) -> FirewallCounts:
    listing = json.loads(network["router"].run(["nft", "--json", "list", "ruleset"]))["nftables"]
    return FirewallCounts(
        hits=sum(item["counter"]["packets"] for item in listing if "counter" in item),
        bad_leg_ports=tuple(
            port
            for item in listing
            if item.get("set", {}).get("name") == "bad_leg"
            for port in item["set"].get("elem", ())
        ),
    )
