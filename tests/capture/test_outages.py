"""What shows that an outage is this host's own."""

import pytest

from tcpdiag.capture.links import read_link_counters
from tests.capture.bench import Bench, move, wait_for

pytestmark = pytest.mark.kernel


@pytest.fixture
def far(bench):
    far = Bench(bench.sandbox, "far")
    far.sockets = bench.sockets
    bench.namespace.batch("ip", [f"link add eth0 type veth peer eth0 netns {far.namespace.name}"])
    for host, end in enumerate((bench, far), start=1):
        end.namespace.batch("ip", [f"address add 192.0.2.{host}/24 dev eth0", "link set eth0 up"])
    return far


def test_a_link_shows_that_it_is_down_and_that_it_was(bench, far):
    def reading(end=bench, state=None):
        end.namespace.batch("ip", [f"link set eth0 {state}"] if state else [])
        with bench.namespace.entered():
            values = read_link_counters(["eth0"])["eth0"]
        return values["up"], values["carrier_changes"]

    _, changes = reading()
    assert reading(far, "down") == (0, changes + 1)
    assert reading(far, "up") == (1, changes + 2)
    assert reading(bench, "down")[0] == 0


def test_a_sender_shows_for_how_long_it_has_no_route(bench, far):
    def unroutable():
        watched.gather(0.02)
        return watched.trace.flows[0].samples.last("unroutable")

    with bench.watching() as watched:
        client, server = bench.connect(far.listen(address="192.0.2.2"))
        move(client, server, 1000)
        assert unroutable() == 0
        bench.namespace.batch("ip", ["route del 192.0.2.0/24"])
        client.send(b"x")
        wait_for(unroutable)
        bench.namespace.batch("ip", ["route add 192.0.2.0/24 dev eth0"])
        wait_for(lambda: not unroutable())
