"""One file per cause: its signature, its wording, its fix and its prediction."""

from importlib import import_module

from tcpdiag.diagnosis.cause import Cause

# In the order in which `explain` lists them. It has no bearing on a verdict.
_FILES = (
    "path_full",
    "link_speed",
    "short_flows",
    "slow_receiver",
    "no_window_scaling",
    "receive_window",
    "pacing_cap",
    "send_buffer",
    "app_window",
    "nagle_delay",
    "slow_sender",
    "local_drops",
    "bad_leg",
    "policer",
    "per_flow_limit",
    "sack_broken",
    "reordering",
    "cross_traffic",
    "reverse_path",
    "shallow_buffer",
    "path_loss",
    "slow_recovery",
    "path_stalls",
    "route_change",
    "mtu_blackhole",
    "connection_cut",
)
ALL: tuple[Cause, ...] = tuple(import_module(f"{__name__}.{name}").CAUSE for name in _FILES)


BY_ID = {cause.id: cause for cause in ALL}
HEALTHY = [cause.id for cause in ALL if cause.severity == "none"]
