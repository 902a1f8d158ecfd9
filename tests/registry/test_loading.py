"""Loading plugin files."""

import pytest
from conftest import forgetting_plugins
from processes import config

import ldct_bench
from ldct_bench import UsageError, registry
from ldct_bench.registry.loading import load_plugins
from ldct_bench.store.weights import read_weights, write_weights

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
    load_plugins([tmp_path / "broken.py", plugin(tmp_path, "return scan.hu")])
    assert registry.method("mine").name == "mine"
    with pytest.raises(UsageError, match=r"broken\.py failed to load: ModuleNotFoundError.*unknown method 'other'"):
        registry.method("other")
    with pytest.raises(UsageError, match="taken"):
        load_plugins([plugin(tmp_path, "return scan.hu", "copy.py")])


@pytest.mark.slow
def test_a_plugin_keeps_the_name_of_a_later_baseline_and_neither_opens_the_others_weights(tmp_path):
    head = "from ldct_bench import Denoiser, register\n@register('nlm')\nclass Mine(Denoiser):"
    (plugin := tmp_path / "mine.py").write_text(f"{head}\n def denoise(self, scan): return scan.hu + 1")
    options = {"config": config(tmp_path, ""), "quiet": True}
    built_in = ldct_bench.run("nlm", out=tmp_path / "built-in", **options)
    with forgetting_plugins():
        own = ldct_bench.run("nlm", plugins=plugin, out=tmp_path / "own", **options)
        assert ldct_bench.load(own, "nlm").denoise(ldct_bench.Scan([[0.0]])) == 1
        with pytest.raises(ldct_bench.UsageError, match="holds the built-in nlm"):
            ldct_bench.load(built_in, "nlm")
    record, state = read_weights(weights := own.path / "jobs/nlm.fold0.seed0/weights.safetensors")
    for as_stored in ({}, {"format_version": 1, "is_built_in": None}):
        write_weights(weights, state, record.model_copy(update=as_stored))
        with pytest.raises(ldct_bench.UsageError, match="holds the plugin nlm: name its file"):
            ldct_bench.load(weights)
