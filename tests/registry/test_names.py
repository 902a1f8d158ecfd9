"""How methods are named."""

import pytest

from ldct_bench import Denoiser, UsageError, register
from ldct_bench.registry.choices import choose


def test_names_ignore_case_and_hyphens():
    assert choose("RED-CNN:Tied").key == "redcnn:tied"
    assert choose("ecdawnet").key == "ecdaw-net"


def test_a_taken_name_is_refused():
    with pytest.raises(UsageError, match="taken"):

        @register("Red_CNN")
        class Impostor(Denoiser):
            def denoise(self, scan):
                return scan.hu
