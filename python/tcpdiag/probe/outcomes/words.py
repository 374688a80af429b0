from tcpdiag.model.units import counted, format_rate
from tcpdiag.probe.run import Run


def got(run: Run) -> str:
    streams, rate = run.trial.streams, format_rate(run.rate_bps)
    bound = "at least " if run.trial.test == "streams" and run.is_at_limit else ""
    return f"{counted(streams, 'stream')} {'gets' if streams == 1 else 'get'} {bound}{rate}"


def each_got(*runs: Run | None) -> str:
    return ", and ".join(got(run) for run in dict.fromkeys(runs) if run)
