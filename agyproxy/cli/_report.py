"""The findings of `agyproxy doctor`, in a form that is safe to paste in public."""

import json
import re
import textwrap
from typing import Literal

import attrs
import click

from agyproxy.antigravity.machine import Machine
from agyproxy.masking import Masker

Status = Literal["ok", "note", "fail"]

_COLORS = {"ok": "green", "note": "yellow", "fail": "red"}
#: Beyond secrets: what identifies the user, and what could disturb a terminal.
_REDACTIONS = [
    (r"(?<=://)[^/\s]*@", ""),
    (r"(://[^\s?#]*)[?#]\S*", r"\1?..."),
    (r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}\b", "<email>"),
    (r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?"),
]


@attrs.frozen
class Finding:
    check: str
    status: Status
    detail: str
    remedy: str | None


@attrs.define
class Report:
    machine: Machine
    findings: list[Finding] = attrs.Factory(list)

    def add(self, check: str, status: Status, detail: object, remedy: str | None = None) -> None:
        safe_remedy = remedy and self._redact(remedy)
        self.findings.append(Finding(check, status, self._redact(str(detail)), safe_remedy))

    @property
    def healthy(self) -> bool:
        return all(finding.status != "fail" for finding in self.findings)

    def as_json(self) -> str:
        checks = [attrs.asdict(finding) for finding in self.findings]
        return json.dumps({"ok": self.healthy, "checks": checks}, indent=2)

    def as_text(self) -> str:
        width = max(len(finding.check) for finding in self.findings)
        margin, lines = " " * (width + 8), []
        for finding in self.findings:
            status = click.style(f"{finding.status:<4}", fg=_COLORS[finding.status])
            body = textwrap.indent(
                "\n".join(filter(None, [finding.detail, finding.remedy])), margin
            )
            lines.append(f"{status}  {finding.check:<{width}}  {body.lstrip()}")
        return "\n".join(lines)

    def _redact(self, text: str) -> str:
        text = Masker(self.machine.environ).for_user(text)
        for pattern, replacement in _REDACTIONS:
            text = re.sub(pattern, replacement, text)
        if (home := self.machine.home) and home.name:
            text = re.sub(rf"(?<![\w.-]){re.escape(str(home))}(?![\w-])", "~", text)
            text = re.sub(rf"(?<=[/\\]){re.escape(home.name)}(?![\w-])", "<user>", text)
        return text
