"""Whether the nodes can find each other at the addresses that they report.

If they cannot, every server starts well, and the job waits out its start-up limit.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.errors import Blame
from orchestrator.model import codes
from orchestrator.supervisor.journal import Fault

SIGNATURE = "node-address"
_NAMED_INTERFACES = 8

_Report = Mapping[str, Any]


def require_usable(reports: Sequence[_Report], *, on_one_machine: bool) -> None:
    """Raise Fault if a node has no address, or one at which the others would not reach it."""
    for report in reports:
        if report["ip"] is None:
            raise _without_address(report, others_have_one=any(other["ip"] for other in reports))
    if on_one_machine:
        return
    first_with: dict[str, str] = {}
    for report in reports:
        node, ip = report["name"], report["ip"]
        if ip in first_with:
            blame: Blame = "definition" if report["interface"] else "infrastructure"
            raise _fault(f"{first_with[ip]} and {node} both have the address {ip}", report, blame)
        first_with[ip] = node
    # Nodes that all have a loopback address of their own are one machine.
    on_loopback = [report for report in reports if report["ip"].startswith("127.")]
    if 0 < len(on_loopback) < len(reports):
        report = on_loopback[0]
        message = f"{report['name']} has the address {report['ip']}, at which no other node reaches it"
        raise _fault(message, report, "infrastructure", is_the_odd_one=True)


def _without_address(report: _Report, *, others_have_one: bool) -> Fault:
    node, interface = report["name"], report["interface"]
    if interface:
        message = f"{node} has no interface {interface} with an IPv4 address"
    else:
        message = f"{node} cannot resolve its own name, {report['host']}"
    blame: Blame = "definition" if interface and not others_have_one else "infrastructure"
    return _fault(message, report, blame, is_the_odd_one=others_have_one)


def _fault(message: str, report: _Report, blame: Blame, *, is_the_odd_one: bool = False) -> Fault:
    """The fault of a node's address. Another attempt helps only where the other nodes are well."""
    advice = "set `network_interface` in the profile to an interface on which the nodes reach each other"
    if report["interfaces"]:
        advice += f"; {report['name']} has {', '.join(report['interfaces'][:_NAMED_INTERFACES])}"
    details = {"node": report["name"], "advice": advice, "signature": SIGNATURE, "retry": is_the_odd_one}
    return Fault(codes.WRONG_ALLOCATION, blame, message, **details)
