from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from tcpdiag.diagnosis.advice.pacing import pacing_fix, present_bps
from tcpdiag.diagnosis.bucket.load import Load
from tcpdiag.diagnosis.bucket.sampled_bucket import fit_sampled_bucket
from tcpdiag.diagnosis.bucket.token_bucket import BucketFit, fit_bucket
from tcpdiag.diagnosis.evidence import ethernet, losses
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import known, or_else, ratio, spread, total
from tcpdiag.diagnosis.evidence.offload import loses_whole_bursts
from tcpdiag.diagnosis.evidence.viewpoint import sender_view
from tcpdiag.diagnosis.verdict import Verdict, facts, sure_if
from tcpdiag.model.report import Explanation
from tcpdiag.model.series import Series
from tcpdiag.model.transfer import Stream
from tcpdiag.model.units import counted, format_bytes, format_rate, format_share

ABOUT = Explanation(
    cause="policer",
    title="A rate limiter drops the excess",
    meaning="A token bucket, in a router's policer or a firewall's rate limit, passes a burst and "
    "then drops whatever exceeds its rate.",
    signature="A fast start, then a flat delivered rate with heavy loss and no queue. Replayed "
    "against the right rate, every loss falls where the bucket is empty.",
    look_alikes={
        "shallow-buffer": "There the RTT rises a little before each loss, as the buffer fills.",
        "link-speed": "A slow link builds a queue before it drops.",
        "path-loss": "There losses fall whatever was sent before them.",
    },
    remedy="Have the limit raised or turned into a shaper, or pace the sender just below it.",
)

_LEAST_LOST_SEGMENTS = 4
_FEW_LOSSES = 30
_LEAST_LOSSES_PER_OVERRUN, _FLAT_SPREAD = 2, 0.15
_MOST_SHARING_STREAMS = 256
# A log of packets with less than this share of a stream's bytes ended before the stream did.
_WHOLE_SHARE = 0.95
_SAME_RATE_SHARE = 0.05
# Paced at this share of the rate, a sender never empties the bucket.
_PACING_SHARE = 0.95


@dataclass(frozen=True)
class _Policed:
    fit: BucketFit
    streams: int  # that share the bucket
    other_transfers: int


def assess(case: Case) -> Verdict | None:
    spans = [view.between(case.from_s, case.to_s) for view in case.views.values()]
    lost = total(known(span.total("retransmitted_segments")) for span in spans)
    if not lost >= _LEAST_LOST_SEGMENTS:
        return None
    policed = max(_buckets(case), key=lambda each: each.fit.on_envelope, default=None)
    if policed is None:
        return None
    fit = policed.fit
    if not (fit.is_sure or case.saw_the_start):
        return None  # any sawtooth fits loosely, once its start can't gainsay it
    scattered = losses.clump_size(case) < losses.SCATTERED or loses_whole_bursts(case)
    # A few single losses can fall on any line by chance.
    if scattered and not fit.is_sure and lost < _FEW_LOSSES:
        return None
    loss_share = ratio(lost, lost + total(known(s.total("delivered_segments")) for s in spans))
    # Policers count headers too.
    on_wire = 1 / ethernet.goodput_bps(1, case.mss_bytes, case.is_ipv6, on_wire=False)
    rate_bps, bucket_bytes = fit.rate_bps * on_wire, fit.bucket_bytes * on_wire
    # A sawtooth under single random losses also holds a steady mean, and can fit a small bucket.
    could_be_random = scattered and not case.uses_bbr
    each_alone = policed.streams == 1 < len(case.views)

    rate = format_rate(rate_bps) + ("" if fit.rate_is_known else " or more")
    summary = (
        f"A token bucket passes {'each stream ' * each_alone}{rate} after a burst of "
        f"{format_bytes(bucket_bytes)}, and drops the rest without queueing it. "
        f"{format_share(loss_share)} of packets are lost, and {format_share(fit.on_envelope)} of "
        "the losses fall where that bucket is empty."
    )
    if policed.other_transfers:
        summary += f" It is shared with {counted(policed.other_transfers, 'other transfer')}."
    fix = [
        "Ask the path's operators to raise the policer or the firewall's rate limit, or to shape "
        "in its place."
    ]
    each_bps = rate_bps / policed.streams
    if pace := pacing_fix(case, _PACING_SHARE * each_bps, each_bps):
        fix.append(f"Until then, pace just below it, which ends the loss. {pace}")
    test_kbps = 2 * max(rate_bps, present_bps(case)) / 1000
    if each_alone:
        fix.append("The limit is for each connection, so more streams get more.")
    return Verdict(
        confidence=sure_if(
            fit.is_sure and case.sees_sender and case.saw_the_start and not could_be_random
        ),
        where="path",
        summary=summary,
        evidence=facts(
            ("policed_bps" if fit.rate_is_known else "policed_least_bps", rate_bps, "bit/s"),
            ("bucket_bytes", bucket_bytes, "B"),
            ("loss", loss_share, "share"),
            ("losses_at_empty_bucket", fit.on_envelope, "share"),
            ("queue_at_loss_ms", fit.queue_s * 1000, "ms"),
            ("streams_in_bucket", policed.streams),
        ),
        fix=fix,
        expected_bps=case.expect_bps,
        next_test=None if fit.is_sure else case.active_test("ramp", f"--fq-rate {test_kbps:.0f}K"),
        binding=or_else(case.network_share, 1),
    )


def _buckets(case: Case) -> Iterator[_Policed]:
    """A policer may count this transfer, a pair of hosts, all of a sender, or each connection."""
    own = case.views
    groups = [(own, 0)]
    meanwhile = [
        other
        for other in case.others
        if other.start_s < case.to_s and other.start_s + other.seconds > case.transfer.start_s
    ]
    to_same_host = [other for other in meanwhile if other.receiver == case.transfer.receiver]
    for others in (to_same_host, meanwhile):
        streams = [stream for other in others for stream in other.data_streams]
        if len(others) > groups[-1][1] and len(streams) <= _MOST_SHARING_STREAMS:
            groups.append((own | {stream: sender_view(stream) for stream in streams}, len(others)))
    found = False
    for views, other_transfers in groups:
        if fit := _fit(case, views):
            found = True
            yield _Policed(fit, len(views), other_transfers)
    if not found and len(own) > 1:
        # One stream of many can fit by chance, so two must agree.
        first, second = (_fit(case, {stream: own[stream]}) for stream in list(own)[:2])
        if first and second and abs(first.rate_bps / second.rate_bps - 1) < _SAME_RATE_SHARE:
            yield _Policed(first, 1, 0)


def _fit(case: Case, views: dict[Stream, Series]) -> BucketFit | None:
    """From the transfer's start, since what a bucket holds depends on all that came before."""
    logs, end_s = [], case.to_s
    for stream in views:
        if stream.sender and (packets := stream.sender.packets):
            logs.append(packets)
            if known(packets.total("sent_bytes")) < _WHOLE_SHARE * stream.bytes:
                end_s = min(end_s, float(packets["time_s"][-1]))
    logged = sum(stream.bytes for stream in views if stream.sender and stream.sender.packets)
    if logs and logged >= _WHOLE_SHARE * sum(stream.bytes for stream in views):
        spans = [packets.between(float("-inf"), end_s) for packets in logs]
        fit = fit_bucket(Load.of_packets(spans, case.mss_bytes))
        if fit or end_s == case.to_s:
            return fit
    spans = [span for view in views.values() if len(span := view.between(float("-inf"), case.to_s))]
    if not (spans and _could_be_overruns(case)):
        return None
    return fit_sampled_bucket(Load.of_samples(spans, case.mss_bytes))


@lru_cache(maxsize=1)  # the same for each group of streams that is fitted
def _could_be_overruns(case: Case) -> bool:
    """Samples blur so much that other faults fit a bucket too, so the losses must look the part.

    An empty bucket drops the excess for the round trip that the sender needs to notice. Only
    streams so many that they hold the total flat overrun it by single packets, and behind a queue
    that is an AQM's doing.
    """
    if case.count("needless_segments") > case.lost_segments:
        return False
    link, wander = case.bottleneck, spread(case.timeline.rate_bps)
    if wander <= _FLAT_SPREAD and not link.peak_queue_s > 2 * link.noise_s:
        return True
    if case.flow.facts.sack is False:
        return False  # one burst takes the rest of the run to repair, which passes for many
    singly = ratio(case.lost_segments, case.loss_events) < _LEAST_LOSSES_PER_OVERRUN
    at_random = wander > 2 * _FLAT_SPREAD and loses_whole_bursts(case)
    return not (case.sees_packets and (singly or at_random))
