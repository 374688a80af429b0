"""Short ways to read a report."""

import re

from tcpdiag.diagnosis import diagnose


def only(*traces, expect_bps=None):
    (diagnosis,) = diagnose(traces, expect_bps).diagnoses
    return diagnosis


def evidence(finding):
    return {each.name: each.value for each in finding.evidence}


def advised_limit(finding, setting):
    """The largest buffer in the fix's sysctl command, or None if it has no such command."""
    found = re.search(rf'{setting}="\S+ \S+ (\d+)"', " ".join(finding.fix))
    return found and int(found[1])


def advised_streams(finding):
    return int(re.search(r"(\d+) streams", " ".join(finding.fix))[1])
