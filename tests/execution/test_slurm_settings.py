from pathlib import Path

import pytest

from ldct_bench import UsageError
from ldct_bench.execution import slurm
from ldct_bench.execution.slurm_settings import SlurmSettings


@pytest.mark.parametrize(
    ("given", "with_gpu", "without"),
    [
        ({"gpu": True}, {"gres": "gpu:1"}, {}),
        ({"sbatch": {"gres": "gpu:a100:1", "qos": "low"}}, {"gres": "gpu:a100:1", "qos": "low"}, {"qos": "low"}),
        ({"gpu": True, "sbatch": {"gpus": 1, "mem_per_gpu": "9G"}}, {"gpus": 1, "mem-per-gpu": "9G"}, {}),
        ({"sbatch": {"gpus_per_node": "v100:1"}}, {"gpus-per-node": "v100:1"}, {}),
        ({"gpu": True, "sbatch": {"gres": "scratch:10G"}}, {"gres": "scratch:10G,gpu:1"}, {"gres": "scratch:10G"}),
    ],
)
def test_a_gpu_is_asked_for_once_and_only_by_jobs_that_use_it(given, with_gpu, without):
    asked = SlurmSettings(**given)
    assert (asked.asks_for_gpus, asked.options(with_gpu=True), asked.options(with_gpu=False)) == (
        True,
        with_gpu,
        without,
    )


def test_other_resources_ask_for_no_gpu():
    assert not SlurmSettings(sbatch={"gres": "scratch:10G"}).asks_for_gpus


@pytest.mark.parametrize("given", [{"gpu": False, "sbatch": {"gpus": 1}}, {"sbatch": {"gpus": 1, "gres": "gpu:1"}}])
def test_options_that_disagree_are_refused(given):
    with pytest.raises(ValueError, match="asks for"):
        SlurmSettings(**given)


def test_a_path_that_submitit_would_rewrite_is_refused():
    with pytest.raises(UsageError, match="%a"):
        slurm.check([], Path("/runs/25%and50%"), submitting=False)
