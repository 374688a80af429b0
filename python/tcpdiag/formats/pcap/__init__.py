"""Packet captures, read into the flows that the BPF hooks would have recorded."""

from tcpdiag.formats.pcap.container import is_pcap
from tcpdiag.formats.pcap.parts import captures_among
from tcpdiag.formats.pcap.reader import read_parts, read_pcap

__all__ = ["captures_among", "is_pcap", "read_parts", "read_pcap"]
