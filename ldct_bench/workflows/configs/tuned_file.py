"""tuned.toml, which can be passed on, and tuned.private.toml beside it, which holds its paths and private names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_text
from ldct_bench.core.settings import overlay
from ldct_bench.core.spreadsheet import read_toml
from ldct_bench.store.private_paths import holds_path

PRIVATE_FILE = "tuned.private.toml"
_PRIVATE_KEYS = "private_keys"
_PASSED_ON = {
    *("methods", "preset", "study", "steps", "seed", "seeds", "folds", "train_doses", "settings", "tuned"),
    *("validation_from_training", "train_pairs", "validation_pairs", "test_slices", "keep_suspect_pairs"),
    *("protocols", "metrics", "sfrc_threshold", "baseline"),
}
_PASSED_ON_OF_PUBLIC_DATA = {"dataset", "test_subjects", "validation_subjects"}


def _split_off_paths(values: Mapping[str, Any], typed: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return nested tables without their paths, and those paths. `typed` has them as their methods declare them."""
    passed_on, private = dict[str, Any](), dict[str, Any]()
    for key, value in values.items():
        if isinstance(value, Mapping) and not holds_path(list(value)):
            passed_on[key], paths = _split_off_paths(value, typed.get(key) or {})
            private |= {key: paths} if paths else {}
        else:
            (private if holds_path([value, typed.get(key)]) else passed_on)[key] = value
    return passed_on, private


def write_tuned(folder: Path, config: Mapping[str, Any], typed_settings: Mapping[str, Any], *, public: bool) -> Path:
    """Write both files, and return the path of tuned.toml.

    Args:
        typed_settings: By method, its validated settings.
        public: Whether the data is, so that its subjects may be named.
    """
    import tomli_w

    keys = _PASSED_ON | (_PASSED_ON_OF_PUBLIC_DATA if public else set())
    passed_on, private = _split_off_paths(
        {key: config[key] for key in config if key in keys}, {"settings": typed_settings}
    )
    private |= {key: value for key, value in config.items() if key not in keys}
    write_text(folder / PRIVATE_FILE, f"# The rest of tuned.toml. Do not pass it on.\n{tomli_w.dumps(private)}")
    text = tomli_w.dumps(passed_on)
    if private:
        text = f"# These keys are read from {PRIVATE_FILE}, if that lies beside this file.\n"
        text += tomli_w.dumps({_PRIVATE_KEYS: sorted(private)} | passed_on)
    write_text(folder / "tuned.toml", text)
    return folder / "tuned.toml"


def read_config(path: Path, *, needs_data: bool = False) -> dict[str, Any]:
    """Read a config file, with its private keys if it is a tuned.toml.

    Args:
        needs_data: No flag names the data. Simulated scans must then not take the place of private ones unnoticed.
    """
    values = read_toml(path)
    if not (private_keys := values.pop(_PRIVATE_KEYS, None)):
        return values
    if (private := path.with_name(PRIVATE_FILE)).exists():
        return overlay(read_toml(private), values)
    if needs_data and isinstance(private_keys, list) and "data" in private_keys and "data" not in values:
        raise UsageError(f"{path} does not name its data, and no {PRIVATE_FILE} lies beside it: give --data")
    return values
