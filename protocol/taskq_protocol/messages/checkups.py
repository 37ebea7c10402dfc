"""What `taskq doctor` asks, and what it finds."""

from typing import Literal

from msgspec import Struct

from taskq_protocol.messages.nodes import NodeName

Status = Literal["ok", "warning", "fault"]


class Finding(Struct):
    check: str  # broker, nodes, versions, driver, cgroups, containers, disk, relays or queue
    status: Status
    message: str
    remedy: str | None = None


class Checkup(Struct):
    findings: list[Finding]


class _Request(Struct, tag=True, omit_defaults=True):
    pass


class ExamineBroker(_Request):
    pass


class ExamineNode(_Request):
    node: NodeName


class ExamineRelay(_Request):
    name: NodeName


Examine = ExamineBroker | ExamineNode | ExamineRelay
