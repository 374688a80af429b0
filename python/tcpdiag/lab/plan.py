"""Everything that one run of the lab is built from. The defaults are a healthy path."""

from dataclasses import dataclass
from typing import Literal

End = Literal["sender", "receiver"]
ENDS: tuple[End, ...] = ("sender", "receiver")
Shaper = Literal["tbf", "htb"]
Hindrance = Literal["sleep", "cpu", "cgroup", "disk"]
Pattern = Literal["bulk", "credit", "request", "files", "bursts"]
OptionRemover = Literal["sender", "receiver", "firewall"]
OPTION_REMOVERS: tuple[OptionRemover, ...] = ("sender", "receiver", "firewall")

ETHERNET_HEADER_BYTES = 14
# The checksum, preamble and gap, which take time on a wire but which no qdisc counts.
ETHERNET_FRAMING_BYTES = 24
# Far above any bandwidth-delay product that the lab carries.
AMPLE_BUFFER_BYTES = 64 << 20


@dataclass(frozen=True)
class Plan:
    # The path
    rate_bps: float = 60e6
    rtt_s: float = 0.02
    queue_bytes: int = 200_000
    bottleneck: Shaper | Literal["relay"] = "tbf"
    burst_bytes: int = 6000  # of a kernel shaper
    framing_bytes: int = 0  # charged to each packet at the bottleneck
    aqm_target_s: float = 0  # needs the relay as the bottleneck
    jitter_s: float = 0
    mtu: int = 1500
    ipv6: bool = False
    seed: int = 0  # for the chance events within a run
    fast: bool = False  # data bypasses the relay, and the ACKs take the whole delay
    uneven_legs: int = 0  # of unequal length, chosen by a hash of the ports
    leg_spread_s: float = 0  # between the shortest and the longest
    ack_batch_s: float = 0  # ACKs arrive together, this often
    merged_acks: int = 0  # up to this many in a batch become one

    # The transfer
    tool: Literal["iperf3", "mover"] = "iperf3"
    client: End = "sender"
    streams: int = 1
    congestion_control: str = "cubic"
    ecn: bool = False
    dscp: int = 0
    offload: bool = False  # the sender's NIC takes packets larger than the MTU
    early_streams: int = 0  # end one by one in mid-transfer; needs the mover
    watched_from_s: float = 0  # observers join a transfer that already runs

    # The hosts
    host_fault_at_s: float = 0  # when a local shaper, a pacing cap or a slow end begins
    send_buffer_limit_bytes: int = AMPLE_BUFFER_BYTES
    receive_buffer_limit_bytes: int = AMPLE_BUFFER_BYTES
    window_scaling_removed_by: OptionRemover | None = None
    sack_removed_by: OptionRemover | None = None
    nic_bps: float = 0  # negotiated by a gigabit NIC at the sender; needs a kernel bottleneck
    nic_queue_s: float = 0.05
    half_duplex: bool = False
    local_shaper: Shaper | None = None
    local_rate_bps: float = 0
    local_queue_bytes: int = 0

    # The application. What iperf3 has no option for needs the mover.
    so_sndbuf_bytes: int = 0
    so_rcvbuf_bytes: int = 0
    pacing_cap_bps: float = 0  # for each stream
    slow_end: End | None = None
    hindrance: Hindrance = "sleep"
    application_bps: float = 0  # what the slow end manages, over all streams
    block_bytes: int = 65536  # of one read or write
    pattern: Pattern = "bulk"
    pattern_bytes: int = 0  # the credit window, or the size of a reply, file or burst
    idle_s: float = 0  # between bursts
    varied_sizes: bool = False  # of replies, around pattern_bytes
    header_bytes: int = 0  # of each reply, written by itself
    nagle: bool = False
    freeze_at_s: float = 0  # the receiving process is stopped
    freeze_s: float = 0

    # The router
    fault_at_s: float = 0  # when a fault of the router or the long haul begins
    loss_share: float = 0
    legs: int = 1  # with more than one, only the first loses packets
    leg_choice: Literal["ecmp", "hash", "port", "uneven"] = "ecmp"
    policed_bps: float = 0
    bucket_bytes: int = 0
    flow_limit_bps: float = 0  # policed if there is a bucket, and otherwise shaped
    flow_queue_bytes: int = 0
    early_losses: int = 0  # for each connection, at this much data and at its multiples:
    early_loss_bytes: int = 0
    cut: Literal["drop", "reset"] | None = None
    hidden_mtu: int = 0
    hidden_by: Literal["switch", "icmp-filter"] = "switch"

    # The long haul
    new_rtt_s: float = 0
    reorder_share: float = 0
    reorder_delay_s: float = 0
    sequence_shift: int = 0
    burst_packets: int = 0  # each loss of loss_share takes about this many in a row
    fade_s: float = 0  # every packet is lost for this long, at random moments
    fade_gap_s: float = 0
    stall_at_s: float = 0
    stall_s: float = 0
    stall_period_s: float = 0
    stall_holds: bool = False  # keeps the packets for later
    stall_both_ways: bool = False
    spike_after_packets: int = 0  # each connection meets a passing rise in delay
    spike_s: float = 0
    back_bps: float = 0  # a bottleneck on the way back
    back_queue_s: float = 0

    # Other people's traffic
    cross_streams: int = 0
    cross_udp_bps: float = 0
    cross_goes_back: bool = False

    @property
    def mss_bytes(self) -> int:
        """Payload beside the IP header, the TCP header and timestamps."""
        return self.mtu - (40 if self.ipv6 else 20) - 32

    @property
    def frame_bytes(self) -> int:
        return self.mtu + ETHERNET_HEADER_BYTES

    @property
    def capacity_bps(self) -> float:
        """The goodput of a transfer that fills the bottleneck."""
        return self.rate_bps * self.mss_bytes / (self.frame_bytes + self.framing_bytes)

    @property
    def bdp_bytes(self) -> float:
        return self.capacity_bps * self.rtt_s / 8

    @property
    def stream_bdp_bytes(self) -> float:
        return self.bdp_bytes / self.streams

    @property
    def mean_rtt_s(self) -> float:
        """With no queue."""
        return self.rtt_s + (self.jitter_s + self.ack_batch_s + self.leg_spread_s) / 2

    @property
    def onset_s(self) -> float:
        """When the last of its faults begins."""
        return max(self.fault_at_s, self.host_fault_at_s, self.stall_at_s, self.freeze_at_s)

    @property
    def has_cross_traffic(self) -> bool:
        return bool(self.cross_streams or self.cross_udp_bps)

    @property
    def server(self) -> End:
        return "receiver" if self.client == "sender" else "sender"
