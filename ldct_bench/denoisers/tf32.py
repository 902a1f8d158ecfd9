"""TF32 on a GPU, for the length of a `with` block. It has ten bits, and scores in it would drift from a CPU's."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def tf32(*, in_convolutions: bool) -> Iterator[None]:
    """Allow or forbid TF32 in convolutions for a block.

    Plain matrix multiplications never use it: losses and solves subtract nearly equal sums of theirs.
    """
    with ExitStack() as restoring:

        def switch(owner: object, name: str, value: object) -> None:
            restoring.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        if torch := sys.modules.get("torch"):
            cudnn = torch.backends.cudnn
            try:
                restoring.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
                switch(cudnn, "allow_tf32", in_convolutions)
                torch.set_float32_matmul_precision("highest")
            except RuntimeError:  # the user has set `fp32_precision`, after which torch refuses its older switches
                switch(cudnn.conv, "fp32_precision", "tf32" if in_convolutions else "ieee")
                switch(torch.backends.cuda.matmul, "fp32_precision", "ieee")
        yield
