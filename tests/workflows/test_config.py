"""How flags, files and presets come to a run's settings."""

import pytest

from ldct_bench import UsageError, registry
from ldct_bench.registry.choices import choose
from ldct_bench.workflows.configs.config import resolve_config
from ldct_bench.workflows.pipeline.methods import chosen_methods, settings_of


def test_flags_override_the_file_and_the_file_the_preset(tmp_path):
    text = 'data = "scans"\nsteps = 7\npreset = "published"\n[settings.ECDAW-Net]\natoms = 5\ntraining.batch = 3\n'
    (tmp_path / "c.toml").write_text(text)
    config = resolve_config(tmp_path / "c.toml", {"steps": 9, "preset": None})
    settings = settings_of(choose("ecdaw-net:no-edges"), config)
    assert config.data == tmp_path / "scans"
    assert (settings.atoms, settings.edges, settings.training.batch, settings.training.learning_rate) == (
        5,
        False,
        3,
        1e-4,
    )
    assert settings.training.total_steps(1000) == 9


def test_a_methods_own_steps_win_within_a_file_and_a_variant_keeps_what_makes_it_one(tmp_path):
    (tmp_path / "c.toml").write_text("steps = 7\n[settings.qae]\nchannels = 4\ntraining = {steps = 30, batch = 3}\n")

    def found(name, **flags):
        settings = settings_of(choose(name), resolve_config(tmp_path / "c.toml", flags))
        return settings.training.steps, settings.training.batch, settings.channels

    assert [found("qae"), found("qae", steps=9), found("qae:wide")] == [(30, 3, 4), (9, 3, 4), (30, 3, 32)]
    assert found("redcnn")[0] == 7


def test_all_leaves_out_a_method_whose_package_is_missing_and_says_so(monkeypatch):
    monkeypatch.setattr(registry.method("bm3d"), "requires", {"no_such_package": "install it"})
    choices, warnings = chosen_methods(["all"])
    assert (len(choices), warnings) == (11, ["bm3d is left out: install it"])
    with pytest.raises(UsageError, match="install it"):
        chosen_methods(["bm3d"])
