import pytest

from tcpdiag.lab.network import NIC
from tcpdiag.lab.plan import Plan
from tests.formats.pcap.captures import capture_lan, capture_routed

PATH = {"rate_bps": 20e6, "rtt_s": 0.02, "loss_share": 0.02}
VARIANTS = {
    "ipv4": (Plan(**PATH), f"-i {NIC}"),
    "ipv6-offload-cooked": (Plan(**PATH, ipv6=True, offload=True), "-i any"),
}


@pytest.fixture(scope="session", params=VARIANTS)
def transfer(request, tmp_path_factory):
    """The folder with the captures of a routed path, and the sender's flow as BPF saw it."""
    folder = tmp_path_factory.mktemp("routed")
    return folder, capture_routed(*VARIANTS[request.param], folder)


@pytest.fixture(scope="session")
def lan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lan")
    capture_lan(folder)
    return folder
