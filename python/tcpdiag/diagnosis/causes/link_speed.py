from tcpdiag.diagnosis.advice import commands
from tcpdiag.diagnosis.advice.prediction import next_limit
from tcpdiag.diagnosis.evidence import ethernet
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.parties import link_of
from tcpdiag.diagnosis.verdict import Verdict, facts, sure_if
from tcpdiag.model.host import Link
from tcpdiag.model.report import Explanation, Where
from tcpdiag.model.trace import Flow
from tcpdiag.model.units import format_rate

ABOUT = Explanation(
    cause="link-speed",
    title="A link runs below its proper speed",
    meaning="A port negotiated less than it supports, or half duplex, here or along the path.",
    signature="The local NIC says so; or the total sits at the goodput of 10 or 100 Mbit Ethernet "
    "behind a faster link, or at that of any Ethernet speed below --expect.",
    look_alikes={
        "path-full": "A line may have been bought at that rate. The NIC's word or --expect "
        "decides.",
        "policer": "That drops the excess and builds no queue.",
    },
    remedy="Check the cable and both ports' settings, then let them negotiate again.",
)

# With the NIC's word, the rate need only be near.
_NEAR_NIC_RATE = (0.8, 1.05)
_BELOW_EXPECTED = 0.8


def assess(case: Case) -> Verdict | None:
    ends: list[tuple[Where, Flow | None, str]] = [
        ("sender", case.sender, case.sender_name),
        ("receiver", case.receiver, case.receiver_name),
    ]
    local = [
        verdict
        for where, flow, host in ends
        if (link := link_of(flow)) and (verdict := _local_port(case, link, where, host))
    ]
    return max(local, key=lambda verdict: verdict.binding, default=None) or _plateau(case)


def _local_port(case: Case, link: Link, where: Where, host: str) -> Verdict | None:
    if not link.speed_bps:
        return None
    proper_bps = max(link.supported_bps or 0, link.speed_bps)
    half_duplex = link.full_duplex is False
    obsolete = link.speed_bps <= ethernet.OBSOLETE_BPS
    expected_more = link.speed_bps < _BELOW_EXPECTED * (case.expect_bps or 0)
    if not (half_duplex or obsolete or expected_more or proper_bps > link.speed_bps):
        return None
    used = case.rate_bps / ethernet.goodput_bps(link.speed_bps, case.mss_bytes, case.is_ipv6)
    # A virtual device's speed may be made up, unless the rate bears it out.
    binds = _NEAR_NIC_RATE[0] <= used <= _NEAR_NIC_RATE[1]
    collides = half_duplex and not link.virtual and case.lost_segments > 0
    will_bind = (half_duplex or obsolete) and used < 1 and proper_bps > link.speed_bps
    if not (binds or collides or will_bind):
        return None

    mode = f"{format_rate(link.speed_bps)}{', half duplex' if half_duplex else ''}"
    summary = f"{link.name} on {host} is linked at {mode}"
    if proper_bps > link.speed_bps:
        summary += f", and supports {format_rate(proper_bps)}"
    summary += ". The transfer fills it." if binds else ". It will be the next limit."
    expected_bps, first = None, "Check the cable and the switch port's speed and duplex."
    if proper_bps > link.speed_bps:
        summary += f" After the fix it carries up to {format_rate(proper_bps)}, if the path does."
        if case.expect_bps:
            expected_bps = next_limit(
                case, keeps_send_buffer=True, link_bps=proper_bps
            ).expected_bps
    return Verdict(
        confidence="high",
        where=where,
        summary=summary,
        evidence=facts(
            ("interface", link.name),
            ("link_bps", link.speed_bps, "bit/s"),
            ("supported_bps", link.supported_bps, "bit/s"),
            ("full_duplex", link.full_duplex),
            ("steady_bps", case.rate_bps, "bit/s"),
        ),
        fix=[first, f"On {host}: `{commands.renegotiate(link)}`"],
        expected_bps=expected_bps,
        binding=1 if binds or collides else 0,
    )


def _plateau(case: Case) -> Verdict | None:
    link = case.bottleneck
    # A link queues what it can't send at once, if only while BBR probes it.
    if not (case.is_full and link.peak_queue_s > link.noise_s / 2):
        return None
    plateau_bps = case.bottleneck.plateau_bps
    speed_bps = ethernet.speed_behind(plateau_bps, case.mss_bytes, case.is_ipv6)
    if speed_bps is None:
        return None
    if not (
        speed_bps < _BELOW_EXPECTED * case.expect_bps
        if case.expect_bps
        else speed_bps <= ethernet.OBSOLETE_BPS
    ):
        return None
    summary = (
        f"The total sits at {format_rate(plateau_bps)}, which is what {format_rate(speed_bps)} "
        "Ethernet carries, with packets queueing behind it. "
    )
    expected_bps = None
    if case.expect_bps:
        summary += f"You expect {format_rate(case.expect_bps)}."
        expected_bps = next_limit(
            case, keeps_send_buffer=True, link_bps=case.expect_bps
        ).expected_bps
    else:
        summary += (
            "A line bought at that rate looks the same, and what lies beyond it can't be seen."
        )
    return Verdict(
        confidence=sure_if(bool(case.expect_bps)),
        where="path",
        summary=summary,
        evidence=facts(("steady_bps", plateau_bps, "bit/s"), ("link_bps", speed_bps, "bit/s")),
        fix=[
            f"Look for a port linked at {format_rate(speed_bps)}: on the far host with ethtool, "
            "then on each switch."
        ],
        expected_bps=expected_bps,
        next_test=None
        if case.expect_bps
        else "Say what the path should carry, with `--expect 1G`.",
    )
