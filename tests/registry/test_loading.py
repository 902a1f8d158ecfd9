"""Loading plugin files."""

import pytest

from ldct_bench import UsageError, registry
from ldct_bench.registry.sources import source_hash

pytestmark = pytest.mark.usefixtures("own_registry")
METHOD = """
import numpy as np
from ldct_bench import Denoiser, Range, Settings, register

class MineSettings(Settings):
    shift_hu: float = 30

@register("mine")
class Mine(Denoiser):
    settings: MineSettings
    search_space = {{"shift_hu": Range(-40.0, 40.0)}}

    def denoise(self, scan):
        {body}
"""


def plugin(folder, body, name="mine.py"):
    (folder / name).write_text(METHOD.format(body=body))
    return folder / name


def test_a_broken_file_breaks_no_other_but_a_duplicate_name_stops_all(tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_module")
    registry.load_plugins([tmp_path / "broken.py", plugin(tmp_path, "return scan.hu")])
    assert registry.method("mine").name == "mine"
    with pytest.raises(UsageError, match=r"broken\.py failed to load: ModuleNotFoundError.*unknown method 'other'"):
        registry.method("other")
    with pytest.raises(UsageError, match="taken"):
        registry.load_plugins([plugin(tmp_path, "return scan.hu", "copy.py")])


def test_a_change_in_a_file_beside_the_plugin_counts_as_a_change(tmp_path):
    path = plugin(tmp_path, "return scan.hu + SHIFT")
    path.write_text("from helper_of_mine import SHIFT\n" + path.read_text())
    hashes = []
    for body in (1, 1, 2):
        (tmp_path / "helper_of_mine.py").write_text(f"SHIFT = {body}")
        registry.load_plugin(path)
        hashes.append(source_hash(registry.method("mine")()))
    assert hashes[0] == hashes[1] != hashes[2]
