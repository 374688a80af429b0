from tcpdiag.diagnosis.advice import commands
from tcpdiag.diagnosis.advice.pacing import device_name, pacing_fix
from tcpdiag.diagnosis.causes import unknown
from tcpdiag.diagnosis.evidence import losses
from tcpdiag.diagnosis.evidence.case import PARTLY, Case
from tcpdiag.diagnosis.evidence.measures import Measures
from tcpdiag.diagnosis.evidence.numbers import NAN, ratio
from tcpdiag.diagnosis.evidence.offload import loses_whole_bursts
from tcpdiag.diagnosis.verdict import Verdict, facts, sure_if
from tcpdiag.model.report import Explanation
from tcpdiag.model.units import format_rate, format_share, significant

ABOUT = Explanation(
    cause="shallow-buffer",
    title="A device on the path can't hold a burst",
    meaning="A switch or firewall with little buffer drops packets that arrive back to back.",
    signature="Losses come in clumps, at about the same window, with almost no rise in RTT. The "
    "average rate stays well below the peak.",
    look_alikes={
        "path-loss": "There losses come singly, and pacing does not help.",
        "policer": "There a fast start is followed by a flat rate.",
    },
    remedy="Pace the sender with fq, or move the path to a device with deeper buffers.",
)

# Chance alone gives 1, to within a tenth or two.
_CLUMPED = 1.45
# A small window overflows by a segment or two. That is a small clump, but chance seldom takes
# neighbours: it gives 1 to within a few hundredths.
_ADJACENT, _LEAST_NEIGHBOURS = 1.2, 6
# Under random loss, the windows at which it strikes vary by a third or more.
_SAME_WINDOW, _LEAST_RECOVERIES = 0.12, 4
# Paced a little below the link, packets never wait in its buffer.
_PACING_SHARE = 0.9
_SURE_LOSS_EVENTS = 10


def assess(case: Case) -> Verdict | None:
    binding = losses.loss_share_of_time(case)
    # With few losses, those of the opening bursts say as much about their shape.
    shape = case if case.loss_events >= losses.LEAST_LOSS_EVENTS else case.with_ramp()
    unqueued = shape is case or shape.queue_at_loss_s < case.bottleneck.noise_s
    if not (binding and unqueued):
        return None
    if not _is_clumped(shape):
        return _if_at_one_window(case)
    if not case.sees_sender:
        return unknown.needs_the_sender(
            case,
            f"{format_share(case.loss_share)} of packets are lost, in clumps and with no queue. "
            "That may happen on the path or inside the sender.",
            ["shallow-buffer", "local-drops", "policer"],
        )
    if not case.saw_the_start:
        return unknown.between(
            case,
            f"{format_share(case.loss_share)} of packets are lost, in clumps and with no queue. "
            "Only the transfer's start, which was not seen, tells a rate limiter from a small "
            "buffer.",
            ["policer", "shallow-buffer"],
            case.active_test(None),
        )
    together = ratio(shape.lost_segments, shape.count("loss_clumps"))
    capacity_bps = case.capacity_bps
    each_bps = capacity_bps / len(case.streams)
    pace = pacing_fix(case, _PACING_SHARE * each_bps, each_bps) or (
        f"On {case.sender_name}: `{commands.use_fq(device_name(case))}`"
    )
    return Verdict(
        confidence=sure_if(
            losses.clump_size(case) >= 2 * _CLUMPED and case.loss_events >= _SURE_LOSS_EVENTS
        ),
        where="path",
        summary=f"{format_share(shape.loss_share)} of packets are lost, {significant(together)} at "
        f"a time, before any queue builds. That keeps the average at {format_rate(case.rate_bps)}.",
        evidence=losses.evidence(shape) + facts(("burst_bps", capacity_bps, "bit/s")),
        fix=[
            f"Pace the sender. {pace}",
            "Look for output drops on the switches and firewalls where a fast link meets a slower "
            "one.",
        ],
        next_test=case.active_test("ramp"),
        binding=binding,
    )


def _is_clumped(case: Case) -> bool:
    clumps = case.count("loss_clumps")
    # One pair among a few single losses is chance.
    enough = case.lost_segments - clumps >= min(losses.LEAST_LOSS_EVENTS, clumps + 1)
    clumped = losses.clump_size(case) >= _CLUMPED and enough
    neighbours = case.lost_segments - case.count("loss_runs")
    adjacent = losses.run_length(case) >= _ADJACENT and neighbours >= _LEAST_NEIGHBOURS
    return (clumped or adjacent) and not loses_whole_bursts(case)


def _if_at_one_window(case: Case) -> Verdict | None:
    # Where something else caps the congestion window, it is always the same.
    free = not case.uses_bbr and case.network_share > 1 - PARTLY / 2
    if not (free and _window_variation(case) <= _SAME_WINDOW):
        return None
    return unknown.between(
        case,
        f"{format_share(case.loss_share)} of packets are lost, singly and always at the same "
        "window. A small buffer does that, and so does a fault that drops one packet in so many.",
        ["path-loss", "shallow-buffer"],
        case.active_test("ramp"),
    )


def _window_variation(case: Case) -> float:
    def variation(stream: Measures) -> float:
        samples = stream.samples
        windows = samples["loss_flight_bytes"][1:][samples.steps("recoveries") > 0]
        return ratio(windows.std(), windows.mean()) if len(windows) >= _LEAST_RECOVERIES else NAN

    return case.typical(variation)
