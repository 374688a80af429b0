"""The text that `pscheduler task throughput` and `pscheduler result` print."""

import re

from tcpdiag.formats.throughput.commands import parse_command
from tcpdiag.formats.throughput.iperf_lines import LONGEST_LINE, NUMBER, decimal, scaled
from tcpdiag.formats.throughput.pscheduler_json import place_ends
from tcpdiag.formats.throughput.runs import Interval, Log, Run
from tcpdiag.formats.values import endpoint, quote, whole

_HEADING = re.compile(r"\*\s*stream\s+id\s+(\w+)(\s+summary)?|^[\s>]*summary\s*$", re.I)
_ROW = re.compile(
    rf"(?<![\d.])(?P<start>{NUMBER})\s*-\s*(?P<end>{NUMBER})\s+"
    rf"(?P<rate>{NUMBER})\s*(?P<rate_prefix>[kmgt]?)bps"
    r"(?:\s+(?:(?P<retransmits>\d{1,15})(?![\d.,]|\s*[kmgt]?(?:bps|bytes))|not\s+reported))?"
    rf"(?:\s+(?P<last>{NUMBER})\s*(?P<last_prefix>[kmgt]?)(?P<last_unit>bps|bytes))?",
    re.I | re.A,
)
# The command, as typed or as `pscheduler result` repeats it, is all that names the hosts.
_COMMAND = re.compile(r"\bthroughput\s+(?=-)")
_OPTION = re.compile(r"(?<!\S)(--source|-s|--dest|-d)[\s=]+([\w.:\[\]-]+)")
_NOTE = re.compile(
    r"(?P<udp>lost\s*/\s*sent)|with\s+tool\s+'(?P<tool>\w+)'|^\s*mss:\s+(?P<mss>\d+)\s+bytes"
    r"|(?P<error>\brun\s+(?:failed|did\s+not\s+complete).*|unable\s+to\s+post\s+task.*)",
    re.I,
)


class PschedulerText:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._run: Run | None = None
        self._heading: re.Match[str] | None = None
        self._command = ""
        self._tool: str | None = None
        self._commands: dict[Run, str] = {}

    def read_line(self, line: str) -> bool:
        if found := _HEADING.search(line):
            self._heading = found
        elif self._heading and (found := _ROW.search(line)):
            self._row(self._heading, found)
        elif found := _COMMAND.search(line):
            self._command = line[found.end() :]
        elif self._command and line.lstrip().startswith("--") and line.strip("- "):
            self._command = f"{self._command} {line}"[:LONGEST_LINE]  # it was wrapped
            if self._log.commands and (command := parse_command(f"throughput {self._command}")):
                self._log.commands[-1] = command
        elif found := _NOTE.search(line):
            self._note(found)
        return bool(found)

    def _note(self, found: re.Match[str]) -> None:
        if found["udp"] and self._heading:
            self._log.other_protocol("UDP")
            self._heading = None
        elif found["tool"]:
            self._tool = found["tool"]
        elif found["mss"] and self._run:
            self._run.settings.mss_bytes = whole(found["mss"])
        elif found["error"] and (self._command or self._tool):
            self._log.failure("pScheduler", quote(found["error"]))

    def _row(self, heading: re.Match[str], found: re.Match[str]) -> None:
        run = self._run
        if run is None or run.summarised:
            run = self._run = self._log.begin("pscheduler")
            run.settings.program = self._tool
            self._commands[run] = self._command
        start_s, end_s = decimal(found["start"]), decimal(found["end"])

        def at_rate(bps: float) -> Interval:
            count = bps * max(end_s - start_s, 0) / 8
            return Interval(start_s, end_s, count, bps, whole(found["retransmits"]))

        interval = at_rate(scaled(found["rate"], found["rate_prefix"]))
        last = scaled(found["last"], found["last_prefix"]) if found["last"] else None
        stream = run.stream(heading[1]) if heading[1] else run.sum()
        if heading[1] and not heading[2]:
            omitted = "omitted" in found.string.lower()
            stream.add(interval._replace(cwnd_bytes=last, omitted=omitted))
            return
        stream.sent = interval
        if last is not None and found["last_unit"].lower() == "bps":
            stream.received = at_rate(last)
        run.summarised = run.heard_back = not heading[1]
        self._heading = None

    def finish(self) -> None:
        for run, command in self._commands.items():
            hosts = {option.lstrip("-")[0]: host for option, host in _OPTION.findall(command)}
            source, dest = endpoint(hosts.get("s")), endpoint(hosts.get("d"))
            place_ends(run, source, dest, reverse="--reverse" in command.split())
