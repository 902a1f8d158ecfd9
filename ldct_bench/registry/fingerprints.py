"""Hashes of files, which for Python code change only with what it does."""

import ast
import hashlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ldct_bench.core.files import file_hash

_IN_THE_SETTINGS = {"presets", "variants", "search_space"}
"""A job records the settings that these tables come to, so another entry in them changes no job."""


def _assigns(statement: ast.stmt) -> set[str]:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    return {target.id for target in targets if isinstance(target, ast.Name)}


def _registered_name(statement: ast.AST) -> str | None:
    """Return the name of a class under `@register("name")`, or None for any other statement."""
    for call in statement.decorator_list if isinstance(statement, ast.ClassDef) else ():
        if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] == "register":
            return next((str(name.value) for name in call.args if isinstance(name, ast.Constant)), None)
    return None


def behaviour(source: bytes, method: str = "") -> str:
    """Return the code without comments, docstrings, layout and tables of settings.

    Args:
        method: The name of a method that this code registers. Others that nothing in it refers to are left out.
    """
    tree = ast.parse(source)
    if method in map(_registered_name, tree.body):
        while True:
            mentioned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            others = [statement for statement in tree.body if _registered_name(statement) not in (None, method)]
            if not (unused := [statement for statement in others if getattr(statement, "name", "") not in mentioned]):
                break
            tree.body = [statement for statement in tree.body if statement not in unused]
    read = {getattr(node, "attr", None) for node in ast.walk(tree)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            unread = _IN_THE_SETTINGS - read if _registered_name(node) else set()
            node.body = [
                statement
                for statement in node.body
                if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
                and not _assigns(statement) & unread
            ]
    return ast.unparse(tree)


@lru_cache(maxsize=512)
def _behaviour_hash(source: bytes, method: str) -> str:
    with suppress(SyntaxError, ValueError):
        source = behaviour(source, method).encode()
    return hashlib.sha256(source).hexdigest()[:16]


def fingerprint(path: Path, method: str = "") -> str:
    """Hash a file, or what it does if it is Python. The hash of a missing one is empty."""
    return _behaviour_hash(path.read_bytes(), method) if path.suffix == ".py" and path.is_file() else file_hash(path)
