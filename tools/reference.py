"""Writes docs/reference/ from the command line and the schemas. A test fails when the pages have drifted."""

import json
from pathlib import Path

import click

from orchestrator.cli.main import stagectl
from orchestrator.definitions.native import schemas
from orchestrator.definitions.native.tree import listed

ROOT = Path(__file__).resolve().parents[1]
NOTE = "<!-- Written by tools/reference.py. Change the source, and run it again. -->\n"
COMPLETION = """For completion, put this into `~/.bashrc`. zsh takes `zsh_source`, and fish `fish_source`.

```sh
eval "$(_STAGECTL_COMPLETE=bash_source stagectl)"
```
"""


def commands(command=stagectl, parent=None):
    """Every command with its context, depth first."""
    context = click.Context(command, parent, command.name, terminal_width=100, **command.context_settings)
    yield context
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        if not (child := command.get_command(context, name)).hidden:
            yield from commands(child, context)


def command_page():
    sections = (
        f"## {context.command_path}\n\n```text\n{context.get_help()}\n```\n" for context in commands()
    )
    return "\n".join([NOTE, "# Commands\n", COMPLETION, *sections])


def code(value):
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def forms(node):
    """The node itself, and each shape that it or its items may take."""
    yield node
    for child in (*node.get("anyOf", ()), *filter(None, [node.get("items")])):
        yield from forms(child)


def kinds(node):
    if "enum" in node:
        return [code(value) for value in node["enum"]]
    names = {"object": "mapping", "array": "list", "string": "text"}
    own = [names.get(kind, kind) for kind in listed(node.get("type"))]
    return list(dict.fromkeys(own + [kind for child in node.get("anyOf", ()) for kind in kinds(child)]))


def rows(node, prefix="", seen=None):
    """A mapping that several keys share is described under the first."""
    seen = {} if seen is None else seen
    required = {*node.get("required", ()), *node.get("else", {}).get("required", ())}
    for key, child in node["properties"].items():
        path = prefix + key
        inner = next((form for form in forms(child) if "properties" in form), None)
        first = inner and seen.setdefault(json.dumps(inner["properties"]), path)
        default = code(child["default"]) if "default" in child else "required" * (key in required)
        meaning = child.get("description", "") + (
            f" Keys as for `{first}`." if inner and first != path else ""
        )
        cells = (f"`{path}`", ", ".join(kinds(child)), default, meaning.replace("*", r"\*"))
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
        if first == path:
            yield from rows(inner, f"{path}.", seen)


def schema_page(path):
    schema = schemas.load(path.name.partition(".")[0])
    intro = f"{schema['description']} The schema is [{path.name}](../../schemas/{path.name}).\n"
    table = ["| Key | Values | Default | Meaning |", "|---|---|---|---|", *rows(schema)]
    return "\n".join([NOTE, f"# {schema['title']}\n", intro, *table, ""])


def pages():
    found = {
        f"{path.name.partition('.')[0]}.md": schema_page(path) for path in ROOT.glob("schemas/*.schema.json")
    }
    return {"commands.md": command_page(), **found}


if __name__ == "__main__":
    (folder := ROOT / "docs" / "reference").mkdir(exist_ok=True)
    for name, text in pages().items():
        (folder / name).write_text(text)
