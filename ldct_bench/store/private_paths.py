"""Paths in settings and text. A file that is passed on holds a placeholder, and its owner's machine the path."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from ldct_bench.core.files import write_text
from ldct_bench.core.private_key import private_folder, user_key

_PLACEHOLDER = re.compile(r"<a path that export left out, ([0-9a-f]{16})>")
_SUFFIXES = (
    "bin|ckpt|csv|dcm|gz|h5|hdf5|ima|jpe?g|json|mat|mha|mhd|nii|npy|npz|nrrd|onnx|pickle|pkl|png|pt|pth|py|pyt|raw|"
    "safetensors|tar|tiff?|toml|txt|ya?ml|zip"
)
_PATH = re.compile(rf"[/\\]|^~|\.(?:{_SUFFIXES})$", re.IGNORECASE)
_FRACTION = re.compile(r"[\d.]{1,4}/[\d.]{1,4}")
_PATH_IN_PROSE = re.compile(r"""(?<![^\s'"(=\[])(?:~/|\.{0,2}/(?=[^\s/]+/)|[A-Za-z]:[\\/]|\\\\)[^\s'"]*[\w/]""")
_CLASS_IN_A_FILE = re.compile(r".+\.py:([\w.]+)")


def is_path(value: object) -> bool:
    """Tell whether a value is a path, or text that looks like one: with a slash, or with the suffix of a file."""
    if isinstance(value, str):
        return bool(_PATH.search(value)) and not _FRACTION.fullmatch(value)
    return isinstance(value, PurePath)


def leaves(value: Any) -> Iterator[Any]:
    """Yield the keys and plain values in nested tables and lists."""
    if isinstance(value, Mapping | list | tuple):
        for inner in value.items() if isinstance(value, Mapping) else value:
            yield from leaves(inner)
    else:
        yield value


def mapped_texts(value: Any, change: Callable[[str], Any]) -> Any:
    """Return nested tables and lists with `change` applied to every text in them."""
    if isinstance(value, Mapping):
        return {mapped_texts(key, change): mapped_texts(inner, change) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [mapped_texts(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value


def holds_path(value: Any) -> bool:
    return any(map(is_path, leaves(value)))


def holds_placeholder(value: Any) -> bool:
    return any(isinstance(leaf, str) and _PLACEHOLDER.fullmatch(leaf) for leaf in leaves(value))


def _placeholder(path: str) -> str:
    name = user_key().hash(path)
    write_text(private_folder() / "paths" / name, path)
    return f"<a path that export left out, {name}>"


def withheld(value: Any, known_paths: Iterable[str] = ()) -> Any:
    """Return `value` with a placeholder for each path. Of `model.py:Net`, only the class is kept."""
    known_paths = set(known_paths)

    def without_path(text: str) -> str:
        if class_in_file := _CLASS_IN_A_FILE.fullmatch(text):
            return class_in_file[1]
        return _placeholder(text) if is_path(text) or text in known_paths else text

    return mapped_texts(value, without_path)


def restored(value: Any) -> Any:
    """Return `value` with the paths that were withheld on this machine. Another user's placeholders stay."""

    def with_path(text: str) -> str:
        placeholder = _PLACEHOLDER.fullmatch(text)
        if placeholder and (file := private_folder() / "paths" / placeholder[1]).is_file():
            return file.read_bytes().decode()
        return text

    return mapped_texts(value, with_path)


def prose_without_paths(text: str, known_paths: Iterable[str]) -> str:
    """Replace `known_paths`, their file names, and whatever else begins as a path does."""
    known_paths = set(known_paths)
    file_names = {name for path in known_paths if is_path(name := re.split(r"[/\\]", path)[-1])}
    for path in sorted(known_paths | file_names, key=len, reverse=True):
        if re.search(r"\w", path):
            text = re.sub(rf"(?<!\w){re.escape(path)}(?:[/\\]\S*\w)?(?!\w)", "(a path)", text)
    return _PATH_IN_PROSE.sub("(a path)", text)
