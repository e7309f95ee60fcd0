"""The manual, the profile's schema and the shipped signatures agree with the table of reason codes."""

import json
import re
from pathlib import Path

from orchestrator.model import codes
from orchestrator.verdicts.causes import signatures

ROOT = Path(__file__).parents[2]


def test_the_manual_lists_every_code_with_its_meaning_in_order_of_precedence():
    section = (ROOT / "docs/verdicts.md").read_text().split("## Reason codes")[1].split("\n## ")[0]
    rows = re.findall(r"(?m)^\| `(\w+)` \| (.+) \|$", section)
    assert rows == [(code, row.meaning) for code, row in codes.CODES.items()]


def test_signatures_give_only_codes_of_the_table():
    schema = json.loads((ROOT / "schemas/cluster.schema.json").read_text())
    allowed = set(schema["properties"]["signatures"]["items"]["properties"]["code"]["enum"])
    shipped = {signature.code for signature in signatures.shipped() if signature.code}
    assert shipped
    assert shipped <= allowed <= codes.CODES.keys()
