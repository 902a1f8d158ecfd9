"""What each job asks a cluster for. However a GPU is asked for, the jobs that use one get it, and no others."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from ldct_bench.core.settings import Settings

_COUNTING_GPUS = {"gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"}


class SlurmSettings(Settings):
    """The `[slurm]` table.

    `sbatch` holds any other of sbatch's options, and `setup` lines of shell. `cpu_partition` takes jobs without a GPU.
    """

    gpu: bool | None = None
    minutes: int = Field(default=240, ge=3)
    memory_gb: PositiveInt | None = None
    partition: str | None = None
    cpu_partition: str | None = None
    account: str | None = None
    setup: tuple[str, ...] = ()
    sbatch: dict[str, str | int | bool] = {}

    def _sbatch(self) -> dict[str, str | int | bool]:
        return {key.replace("_", "-"): value for key, value in self.sbatch.items()}

    def _resources(self, *, gpus: bool) -> list[str]:
        named = filter(None, map(str.strip, str(self.sbatch.get("gres", "")).split(",")))
        return [
            resource for resource in named if (resource.removeprefix("gres/").split(":")[0].lower() == "gpu") == gpus
        ]

    def _gpu_requests(self) -> list[str]:
        return [*sorted(_COUNTING_GPUS & set(self._sbatch())), *(["gres"] if self._resources(gpus=True) else [])]

    @model_validator(mode="after")
    def _gpu_options_agree(self) -> Self:
        requests = self._gpu_requests()
        if len(requests) > 1:
            raise ValueError(f"sbatch asks for GPUs by both {requests[0]} and {requests[1]}: keep one")
        if requests and self.gpu is False:
            raise ValueError(f"gpu = false, but sbatch.{requests[0]} asks for a GPU: drop one of them")
        return self

    @property
    def asks_for_gpus(self) -> bool:
        return bool(self.gpu or self._gpu_requests())

    def options(self, *, with_gpu: bool) -> dict[str, str | int | bool]:
        """Return the options of `sbatch` for one job."""
        resources = self._resources(gpus=False)
        if with_gpu:
            resources += self._resources(gpus=True) if self._gpu_requests() else ["gpu:1"]
        others = {
            key: value for key, value in self._sbatch().items() if key != "gres" and (with_gpu or "gpu" not in key)
        }
        return others | ({"gres": ",".join(resources)} if resources else {})
