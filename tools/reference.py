"""Writes docs/reference/ from the command line and the schemas. A test fails when the pages have drifted."""

import functools
import json
import operator
from pathlib import Path

import click

from orchestrator.cli.main import stagectl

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


@functools.cache
def load(file):
    """A schema in which every reference names its file."""
    return json.loads((ROOT / "schemas" / file).read_text().replace('"$ref": "#', f'"$ref": "{file}#'))


def resolved(node):
    while "$ref" in node:
        file, _, pointer = node["$ref"].partition("#/")
        target = functools.reduce(operator.getitem, pointer.split("/"), load(file))
        node = {**target, **{key: value for key, value in node.items() if key != "$ref"}}
    return node


def forms(node):
    """The node itself, and each shape that it or its items may take."""
    node = resolved(node)
    yield node
    for child in (*node.get("anyOf", ()), *node.get("oneOf", ()), *filter(None, [node.get("items")])):
        yield from forms(child)


def kinds(node):
    node = resolved(node)
    if "enum" in node or "const" in node:
        return [code(value) for value in node.get("enum", [node.get("const")])]
    own = node.get("type", [])
    nested = (kind for child in (*node.get("anyOf", ()), *node.get("oneOf", ())) for kind in kinds(child))
    names = {"object": "mapping", "array": "list", "string": "text"}
    return list(
        dict.fromkeys([*(names.get(t, t) for t in ([own] if isinstance(own, str) else own)), *nested])
    )


def rows(node, prefix="", seen=None):
    """A mapping that several keys share is described under the first."""
    seen = {} if seen is None else seen
    required = {*node.get("required", ()), *node.get("else", {}).get("required", ())}
    for key, child in node["properties"].items():
        path, own = prefix + key, resolved(child)
        inner = next((form for form in forms(child) if "properties" in form), None)
        first = inner and seen.setdefault(json.dumps(inner["properties"]), path)
        default = code(own["default"]) if "default" in own else "required" * (key in required)
        meaning = own.get("description", "") + (f" Keys as for `{first}`." if inner and first != path else "")
        cells = (f"`{path}`", ", ".join(kinds(child)), default, meaning.replace("*", r"\*"))
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
        if first == path:
            yield from rows(inner, f"{path}.", seen)


def schema_page(path):
    schema = load(path.name)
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
