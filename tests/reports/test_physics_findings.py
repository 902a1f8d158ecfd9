"""A finding speaks of the methods that were measured, and names the others."""

from types import SimpleNamespace

import numpy as np
import pytest

from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.reports.physics import findings
from ldct_bench.reports.physics.measurements import MeasuredMethod
from ldct_bench.reports.physics.simulated import SimulatedPhysics, simulated_parts


class Harmless(SimulatedPhysics):
    """The methods `having` values change nothing. Gamma was given to `physics` in any case."""

    def __init__(self, having, left_out):
        self.titles = {key: key.title() for key in ("input", "alpha", "beta", "gamma")} | left_out
        self.record, self.parts = (
            SimpleNamespace(stated_dose=lambda fraction: fraction, crops=800),
            simulated_parts(800),
        )
        self.fractions, self.primary_fraction, self._having = [0.25], 0.25, {"input", *having}
        self.measured = {MeasuredMethod(key, 0.25): None for key in ("input", *having, "gamma")}

    def get(self, one, measure, condition):
        value = {"hu_bias": 0, "cho_dprime_difference": 0, "ttf_cnr": 99}.get(measure, 1)
        return Estimate(value, value, value) if one.key in self._having else Estimate(np.nan)


def text_of(finding, physics):
    (text,) = [finding(physics)] if finding is findings.lesions else finding(physics)
    return f"{text.lead} {text.text}"


@pytest.mark.parametrize("name", ["lesions", "false_lesions", "detection", "noise", "sharpness", "accuracy"])
def test_no_finding_covers_a_method_that_was_not_measured(name):
    finding, everyone = getattr(findings, name), ["alpha", "beta", "gamma"]
    assert "Not measured" not in text_of(finding, Harmless(everyone, {}))
    for physics, rest in ((Harmless(["alpha"], {}), "Beta, Gamma"), (Harmless(everyone, {"delta": "Delta"}), "Delta")):
        text = text_of(finding, physics)
        assert text.endswith(f"Not measured: {rest}.")
        assert not [claim for claim in ("No method", "every method", "None ") if claim in text]


def test_a_denial_counts_the_methods_that_it_covers():
    leads = [findings.false_lesions(Harmless(having, {}))[0].lead for having in (["alpha"], ["alpha", "beta", "gamma"])]
    assert leads == [
        "Of the 1 of 3 methods measured, none makes more healthy places look like a lesion.",
        "No method makes more healthy places look like a lesion.",
    ]
