"""Write the manual's command-line, config and API references from the code: `python tools/make_reference.py`."""

import inspect
import json
import pkgutil
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import griffe
from cyclopts import App, Argument, Parameter
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import ldct_bench
import ldct_bench.nn
from ldct_bench import registry
from ldct_bench.cli.main import app

REFERENCE = Path(__file__).parents[1] / "docs/reference"
CONFIG_KEYS = Path(__file__).with_name("config_keys.toml")
NOTICE = "<!-- tools/make_reference.py writes this page from the code. Do not edit it here. -->"
SIGNATURE_WIDTH = 100
API_GROUPS = ("Functions", "Classes", "Helpers for plugins")
TYPE_NAMES = {"string": "text", "integer": "whole number", "boolean": "true, false", "object": "table", "array": "list"}
BOUND_SIGNS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, without the columns that are empty in every row."""
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    columns = [(title, "---", *column) for title, *column in zip(header, *cells, strict=True) if any(column)]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def page(title: str, blocks: Iterable[str]) -> str:
    return "\n\n".join([f"# {title}", NOTICE, *filter(None, blocks)]) + "\n"


def sections(docstring: str | None) -> list[griffe.DocstringSection]:
    parsed = griffe.Docstring(docstring or "")
    return parsed.parse("google", warnings=False, returns_multiple_items=False, returns_named_value=False)


# The command line


def commands(parent: App = app, prefix: str = "") -> Iterator[tuple[str, App]]:
    """Yield each command with its full name, such as `plugin new`."""
    for name in parent:
        if not name.startswith("-"):
            if parent[name].default_command:
                yield prefix + name, parent[name]
            yield from commands(parent[name], f"{prefix}{name} ")


def arguments_of(command: App) -> list[Argument]:
    defaults = Parameter.combine(app.default_parameter)
    collection = command.assemble_argument_collection(default_parameter=defaults, parse_docstring=True)
    return [argument for argument in collection if argument.show]


def usage_word(argument: Argument) -> str:
    """Return how the usage line shows an argument. An optional flag is not shown."""
    if argument.name.startswith("-"):
        return f"{argument.name} …" if argument.required else ""
    if argument.field_info.kind is inspect.Parameter.VAR_POSITIONAL:
        return f"{argument.name}…"
    return argument.name if argument.required else f"[{argument.name}]"


def flag_row(argument: Argument) -> list[str]:
    default = argument.field_info.default
    has_default = isinstance(default, str | int | float) and default is not False and default != ""
    # Help is plain text, in which Markdown would take a * for emphasis.
    meaning = (argument.parameter.help or "").replace("*", r"\*")
    return [", ".join(f"`{name}`" for name in argument.names), f"`{default}`" if has_default else "", meaning]


def command_line_page() -> str:
    summaries = {name: sections(command.help)[0].value for name, command in commands()}
    blocks = [
        "`ldct-bench COMMAND --help` shows the same in a terminal, and `python -m ldct_bench` is the same program.",
        table(["Command", "Does"], ([f"[`{n}`](#{n.replace(' ', '-')})", text] for n, text in summaries.items())),
        "The exit status is 0 for success, 1 if a method failed or the disk is full, 2 for bad usage or input, and\n"
        "130 after an interrupt. Progress goes to standard error.",
    ]
    for name, command in commands():
        arguments = arguments_of(command)
        options = ["[OPTIONS]"] if not all(map(usage_word, arguments)) else []
        usage = " ".join(filter(None, ["ldct-bench", name, *map(usage_word, arguments), *options]))
        rows = [flag_row(argument) for argument in arguments if argument.parameter.help or not usage_word(argument)]
        blocks += [f"## {name}", summaries[name], f"```text\n{usage}\n```"]
        blocks.append(table(["Argument", "Default", "Meaning"], rows))
    return page("Command line", blocks)


# Config files


def allowed_values(schema: Mapping[str, Any]) -> str:
    """Put a key's JSON schema into words."""
    if "anyOf" in schema:
        return " or ".join(allowed_values(option) for option in schema["anyOf"] if option.get("type") != "null")
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{json.dumps(value)}`" for value in schema.get("enum") or [schema["const"]])
    if schema.get("format") == "path":
        return "path"
    kind = schema.get("type", "object")
    bounds = [f"{sign} {schema[key]:,.12g}" for key, sign in BOUND_SIGNS.items() if key in schema]
    return f"{TYPE_NAMES.get(kind, kind)} {' and '.join(bounds)}".strip()


def as_toml(value: Any) -> str:
    return json.dumps(to_jsonable_python(value), ensure_ascii=False)


def documented_attributes(settings: type[BaseModel]) -> dict[str, str]:
    return {
        attribute.name: attribute.description
        for base in reversed(settings.__mro__)
        if base.__module__.startswith("ldct_bench")
        for section in sections(base.__doc__)
        if isinstance(section, griffe.DocstringSectionAttributes)
        for attribute in section.value
    }


def key_rows(words: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield a row for each key of one of `CONFIG_KEYS`' tables."""
    settings: type[BaseModel] = pkgutil.resolve_name(words["settings"])
    inherited = pkgutil.resolve_name(words["without"]).model_fields if "without" in words else ()
    arguments = arguments_of(app[words["command"]]) if "command" in words else []
    flags = {argument.field_info.name: argument for argument in arguments}
    meanings = {key: flag.parameter.help for key, flag in flags.items()}
    meanings |= words.get("keys", {}) | documented_attributes(settings)
    schemas = settings.model_json_schema()["properties"]
    for key, field in settings.model_fields.items():
        if key in inherited or key in words.get("hidden", ()):
            continue
        if not (meaning := meanings.get(key)):
            raise SystemExit(f"Describe {key!r} in {settings.__name__}'s docstring, or in {CONFIG_KEYS}")
        is_unset = field.default in (None, "", (), {}) or isinstance(field.default, BaseModel)
        default = "required" if field.is_required() else "" if is_unset else f"`{as_toml(field.default)}`"
        flag = f" (`{flags[key].name}`)" if key in flags else ""
        yield [f"`{key}`{flag}", allowed_values(schemas[key]), default, meaning]


def method_rows() -> Iterator[list[str]]:
    for method in sorted(filter(registry.is_built_in, registry.methods()), key=lambda method: method.name):
        defaults = [
            f"`{key}`" if value is None else f"`{key} = {as_toml(value)}`"
            for key, value in method.configure()
            if key not in ldct_bench.NetworkSettings.model_fields
        ]
        if defaults:
            yield [f"`{method.name}`", ", ".join(defaults)]


def config_page() -> str:
    text = tomllib.loads(CONFIG_KEYS.read_text(encoding="utf-8"))
    blocks = [text["introduction"]]
    for words in text["tables"]:
        blocks += [f"{'#' * words.get('level', 2)} {words['heading']}", words.get("introduction", "")]
        if "settings" in words:
            blocks.append(table(["Key", "Values", "Default", "Meaning"], key_rows(words)))
        else:
            blocks.append(table(["Method", "Settings"], method_rows()))
    return page("Config files", blocks)


# The Python API


def signature(name: str, parameters: Iterable[griffe.Parameter], returns: object = None) -> str:
    kinds, parts = griffe.ParameterKind, list[str]()
    for parameter in parameters:
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind or kinds.keyword_only, "")
        if parameter.kind is kinds.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default and not stars else ""
        if parameter.name not in ("self", "cls"):
            parts.append(f"{stars}{parameter.name}{annotation}{default}")
    result = f" -> {returns}" if returns else ""
    line = f"{name}({', '.join(parts)}){result}"
    if len(line) > SIGNATURE_WIDTH:
        line = "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result}"])
    return f"```text\n{line}\n```"


def docstring_blocks(documented: griffe.Object | griffe.Alias) -> Iterator[str]:
    for section in sections(documented.docstring.value if documented.docstring else None):
        match section:
            case griffe.DocstringSectionText():
                yield section.value
            case griffe.DocstringSectionParameters() | griffe.DocstringSectionAttributes():
                title = "Attribute" if isinstance(section, griffe.DocstringSectionAttributes) else "Argument"
                yield table([title, "Meaning"], ([f"`{item.name}`", item.description] for item in section.value))
            case griffe.DocstringSectionReturns() | griffe.DocstringSectionYields():
                yield from (f"**{section.kind.value.title()}:** {item.description}" for item in section.value)
            case griffe.DocstringSectionRaises():
                yield from (f"**Raises** `{item.annotation}`: {item.description}" for item in section.value)
            case griffe.DocstringSectionExamples():
                yield from (f"```pycon\n{text}\n```" if ">>>" in text else text for _, text in section.value)
            case griffe.DocstringSectionAdmonition():  # a section such as "Example:"
                text = section.value.description
                yield f"```pycon\n{text}\n```" if ">>>" in text else f"**{section.title}:** {text}"
            case _:
                raise SystemExit(f"{documented.path}: teach this script the docstring section {section.kind.value}")


def class_blocks(kind: griffe.Class, public_paths: set[str]) -> Iterator[str]:
    """Describe a class, with its bases that have no entry of their own."""
    if public_bases := [base.name for base in kind.mro() if base.path in public_paths]:
        yield f"It derives from [`{public_bases[0]}`](#{public_bases[0].lower()})."
    if kind.parameters:
        yield signature(kind.name, kind.parameters)
    owners = [kind, *(base for base in kind.mro() if base.path not in public_paths)]
    for owner in owners:
        yield from docstring_blocks(owner)
    members = {name: member for owner in reversed(owners) for name, member in owner.members.items()}
    for name, member in members.items():
        if not name.startswith("_") and member.docstring:
            yield f"#### {kind.name}.{name}"
            if isinstance(member, griffe.Function):
                yield signature(name, member.parameters, member.returns)
            yield from docstring_blocks(member)


def group_of(target: griffe.Object) -> str:
    functions, classes, helpers = API_GROUPS
    if target.is_class:
        return classes
    return functions if target.path.startswith("ldct_bench.workflows.") else helpers


def api_page() -> str:
    search_paths = [Path(ldct_bench.__file__).parents[1]]
    package = griffe.load("ldct_bench", search_paths=search_paths, allow_inspection=False)
    names = sorted(set(vars(ldct_bench)["__all__"]) - {"__version__"}, key=str.lower)
    public = {name: package[name].final_target for name in [*names, *(f"nn.{n}" for n in ldct_bench.nn.__all__)]}
    groups = {title: [name for name, target in public.items() if group_of(target) == title] for title in API_GROUPS}
    # Anchors have no capitals, so `Report` would share that of `report`.
    headings = {name: name + " (class)" * (name != name.lower() and name.lower() in public) for name in public}
    anchors = {name: re.sub(r"[^\w ]", "", heading.lower()).replace(" ", "-") for name, heading in headings.items()}
    blocks = [
        "These are the public names of `ldct_bench`. For a start, see [Work in Python](../how-to/python.md).",
        *(f"**{title}:** " + ", ".join(f"[`{n}`](#{anchors[n]})" for n in group) for title, group in groups.items()),
    ]
    for title, group in groups.items():
        blocks.append(f"## {title}")
        for name in group:
            blocks.append(f"### {headings[name]}")
            if isinstance(target := public[name], griffe.Class):
                blocks += class_blocks(target, {other.path for other in public.values()})
            elif isinstance(target, griffe.Function):
                blocks += [signature(name, target.parameters, target.returns), *docstring_blocks(target)]
            else:
                blocks += [f"```text\n{name} = {target.value}\n```", *docstring_blocks(target)]
    return page("Python API", blocks)


def pages() -> dict[str, str]:
    """Return each generated page's text, by its file's name."""
    return {"cli.md": command_line_page(), "config.md": config_page(), "api.md": api_page()}


if __name__ == "__main__":
    for file_name, content in pages().items():
        (REFERENCE / file_name).write_text(content, encoding="utf-8", newline="\n")
