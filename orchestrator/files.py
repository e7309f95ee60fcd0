"""Reading and writing on shared file systems, where a reader must never see half a file."""

from __future__ import annotations

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from orchestrator.errors import Problem, UserError


def write_text(path: Path, text: str, *, exclusive: bool = False) -> bool:
    """Replace `path` in one step. With `exclusive`, leave an existing file alone and return False."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
        if exclusive:
            os.link(draft, path)  # atomic on NFS too, and the file appears with its content
        else:
            draft.replace(path)
    except FileExistsError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True


def write_json(path: Path, data: Any, *, exclusive: bool = False) -> bool:
    return write_text(path, json.dumps(data, indent=2) + "\n", exclusive=exclusive)


def read_json(path: Path) -> Any:
    """The content of a file that stagectl wrote, or None where there is none."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        fix = "restore the file, or run again with another --out"
        raise UserError([Problem(f"the file is damaged ({error})", fix, str(path))]) from None


def digest(data: Any) -> str:
    """The SHA-256 of JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def safe_name(text: str) -> str:
    """`text` as a file name. Texts that differ give names that differ."""
    name = re.sub(r"[^A-Za-z0-9_.+-]+", "_", text).lstrip(".-")[:120]
    return name if name == text and name else f"{name}-{digest(text)[:8]}".lstrip("-")
