"""Plugins keep their own imports, and a job is redone when, and only when, something that it used has changed."""

import sys

import numpy as np
import pytest
import windows
from processes import config, finished

import ldct_bench
from ldct_bench import Scan, registry
from ldct_bench.registry import sources
from ldct_bench.registry.fingerprints import behaviour
from ldct_bench.registry.loading import load_plugins

pytestmark = pytest.mark.usefixtures("own_registry")
SHIFTS = """
import importlib
from model import SHIFT
from ldct_bench import Denoiser, register

@register("{name}")
class Shifts(Denoiser):
    def denoise(self, scan):
        from utils.more import MORE
        return scan.hu + SHIFT + MORE + importlib.import_module("late").LATE
"""
USES_MUCH = """
import sys
from pathlib import Path
import numpy as np
from ldct_bench import Denoiser, Settings, register

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE / "vendor"))
from helper import SHIFT

class MineSettings(Settings):
    more: float = 0

@register("mine")
class Mine(Denoiser):
    settings: MineSettings
    variants = {"one": {"more": 1}}

    def fit(self, train, validation):
        with (HERE / "log.txt").open("a") as log:
            log.write(f"{train[0].low.hu.mean()}\\n")
        (HERE / "log.txt").read_text()

    def denoise(self, scan):
        return scan.hu + SHIFT + np.load(HERE.parent / "checkpoint.npy")
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def shifts_hu(results):
    means = results.shifts.groupby("method").value.mean()
    return (means - means["input"]).drop(["input", "gaussian"]).round(3).to_dict()


def test_two_plugins_with_modules_of_one_name_each_get_their_own(tmp_path, monkeypatch):
    for name, hu in (("a", 1), ("b", 2), ("callers", 3)):
        values = {"model.py": f"SHIFT = {hu}", "utils/more.py": f"MORE = {10 * hu}", "late.py": f"LATE = {100 * hu}"}
        write(tmp_path / name, values | {"plug.py": SHIFTS.format(name=name)})
    monkeypatch.syspath_prepend(tmp_path / "callers")
    monkeypatch.setitem(sys.modules, "model", callers := type(sys)("model"))
    callers.__file__, before = str(tmp_path / "callers/model.py"), list(sys.path)

    file = config(tmp_path, 'plugins = ["a/plug.py", "b/plug.py"]')
    results = ldct_bench.run("a,b", config=file, out=tmp_path / "run", quiet=True)
    assert shifts_hu(results) == {"a": 111, "b": 222}
    a, b = (ldct_bench.load(results, name) for name in "ab")
    assert [method.denoise(Scan(np.zeros((2, 2)))).mean() for method in (a, b, a)] == [111, 222, 111]
    assert (sys.modules["model"], sys.path, "late" in sys.modules) == (callers, before, False)


def test_a_folder_that_is_on_the_path_for_one_import_stays_that_plugins(tmp_path):
    for name, hu in (("a", 1), ("b", 2)):
        head = f"import sys\nsys.path.insert(0, {str(tmp_path / name)!r})\nimport model\nsys.path.pop(0)\n"
        method = f"from ldct_bench import Denoiser, register\n@register('{name}')\nclass Net(Denoiser): hu = model.HU"
        write(tmp_path, {f"{name}/model.py": f"HU = {hu}", f"plugins/{name}.py": head + method})
    load_plugins(sorted(tmp_path.glob("plugins/*.py")))
    assert [registry.method(name).hu for name in "ab"] == [1, 2]


def test_two_helpers_that_register_one_name_are_refused(tmp_path):
    for name in "ab":
        model = "from ldct_bench import Denoiser, register\n@register('twin')\nclass Net(Denoiser): pass"
        write(tmp_path / name, {"model.py": model, "plug.py": "import model"})
    load_plugins([tmp_path / "a/plug.py"] * 2)
    with pytest.raises(ldct_bench.UsageError, match="taken"):
        load_plugins([tmp_path / "b/plug.py"])


@pytest.mark.slow
def test_a_job_is_redone_when_a_helper_or_a_checkpoint_changes_and_for_nothing_else(tmp_path):
    write(tmp_path, {"code/mine.py": USES_MUCH, "code/vendor/helper.py": "SHIFT = 1"})
    for hu in (10, 20):
        np.save(tmp_path / f"epoch{hu}.npy", hu)
    link = windows.link(tmp_path / "checkpoint.npy", "epoch10.npy")
    options = {"config": config(tmp_path, 'plugins = "code/mine.py"'), "out": tmp_path / "run", "quiet": True}

    def shift_and_fits():
        results = ldct_bench.run("mine", **options)
        return shifts_hu(results)["mine"], len((tmp_path / "code/log.txt").read_text().splitlines())

    assert shift_and_fits() == (11, 1)
    more = USES_MUCH.replace('{"more": 1}}', '{"more": 1}, "two": {"more": 2}}  # one more')
    more += '\n@register("other")\nclass Other(Mine):\n    """Another method in the same file."""\n'
    write(tmp_path, {"code/mine.py": more, "code/vendor/helper.py": "SHIFT = 1  # HU", "code/notes.py": "x = 1"})
    assert shift_and_fits() == (11, 1)
    write(tmp_path, {"code/vendor/helper.py": "SHIFT = 2"})
    assert shift_and_fits() == (12, 2)
    link.unlink()
    link.symlink_to("epoch20.npy")
    assert shift_and_fits() == (22, 3)
    assert "earlier settings or code had been run" in (tmp_path / "run/report/methods.tex").read_text()


@pytest.mark.slow
def test_an_installed_plugin_is_redone_when_a_module_that_it_imports_changes(tmp_path):
    site = tmp_path / "site-packages"
    method = "from ldct_bench import Denoiser, register\nfrom pack.core import SHIFT\nimport library\n"
    method += (
        "@register('packed')\nclass Packed(Denoiser):\n def denoise(self, scan): return scan.hu + SHIFT + library.HU"
    )
    write(
        site,
        {
            "pack/__init__.py": "",
            "pack/method.py": method,
            "pack-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: pack\nVersion: 1",
            "pack-1.dist-info/entry_points.txt": "[ldct_bench.methods]\npacked = pack.method",
        },
    )
    command = ["run", "--config", config(tmp_path, ""), "--methods", "packed"]
    for shift_hu, library_hu in ((1, 10), (2, 10), (2, 20)):
        write(site, {"pack/core.py": f"SHIFT = {shift_hu}", "library.py": f"HU = {library_hu}"})
        assert finished(*command, "--out", tmp_path / "run", environment={"PYTHONPATH": str(site)})[0] == 0
        assert shifts_hu(ldct_bench.Results(tmp_path / "run")) == {"packed": shift_hu + library_hu}


@pytest.mark.parametrize(
    ("file", "matters"),
    [
        *((name, True) for name in ("stepper.py", "average.py", "training.py", "loops.py", "fanbeam.py", "fitting.py")),
        *((name, True) for name in ("dugan.py", "redcnn.py", "perceptual.py")),
        *((name, False) for name in ("ksvd.py", "summary.py")),
    ],
)
def test_a_built_in_method_is_redone_after_a_change_to_any_code_that_it_computes_with(file, matters, monkeypatch):
    monkeypatch.setattr(sources, "engine_hash", sources.engine_hash.__wrapped__)
    before = sources.source_hash(method := registry.method("dugan")())
    for name in ("file_hash", "fingerprint"):
        real = getattr(sources, name)
        monkeypatch.setattr(
            sources, name, lambda path, *more, real=real: "" if path.name == file else real(path, *more)
        )
    assert (sources.source_hash(method) != before) == matters


def test_a_comment_changes_no_hash_and_code_does():
    source = USES_MUCH.encode()
    assert behaviour(source + b"# more\n") == behaviour(source) != behaviour(source.replace(b"+ SHIFT", b"- SHIFT"))
