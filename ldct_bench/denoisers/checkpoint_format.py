"""What a network declares so that `import` can read other programs' checkpoints of it."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from ldct_bench.denoisers.intensity import Scaling


class CheckpointFormat:
    """By default, a checkpoint has the module's own keys, and tells no setting.

    Attributes:
        checkpoint_keys: Other programs' names of its layers or tensors, each with ours. None marks one that they store
            and never use.
        checkpoint_choices: The settings that no key tells, each with the reason for our choice.
        final_activation_setting: The one that `import --final-relu` sets.
    """

    checkpoint_keys: ClassVar[Mapping[str, str | None]] = {}
    checkpoint_choices: ClassVar[Mapping[str, str]] = {}
    final_activation_setting: ClassVar[str] = ""

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        """Return its sizes, from the shapes of `tensors` under our names, and its `checkpoint_choices`."""
        return {}
