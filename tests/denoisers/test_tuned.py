"""The strength of classical methods, by dose and by patient."""

import numpy as np
import pytest
from scans import pairs

from ldct_bench.denoisers.dose_tables import value_at_dose
from ldct_bench.denoisers.tuned import Tuned
from ldct_bench.metrics.noise import tissue_noise_hu


def test_an_unseen_dose_scales_as_quantum_noise_and_an_unknown_one_is_told_from_the_noise():
    table = np.array([[0.5, 10, 12.0], [0.1, 40, 50.0]])
    noisy = pairs([0], (128, 128), noise_hu=38)[0].low.hu
    assert value_at_dose(table, 0.5, noisy) == 12
    assert value_at_dose(table, 0.025, noisy) == pytest.approx(100)
    assert value_at_dose(table, None, noisy) == 50


@pytest.mark.parametrize("best_factor", [0.65, 1.15, 2.7])
def test_tuning_climbs_to_the_best_strength_at_each_dose(best_factor):
    class Toy(Tuned):
        def denoise_slice(self, scan, sigma_hu):
            added_hu = 10 if scan.dose == 0.5 else 30
            return scan.hu[0] + 50 * abs(np.log(sigma_hu / (best_factor * added_hu)))

    method, data = Toy(), pairs([0, 1], dose=0.5, noise_hu=10) + pairs([2, 3], dose=0.1, noise_hu=30)
    method.fit(data, data)
    found = [method.sigma_hu(pair.low) for pair in data[::2]]
    assert found == pytest.approx([10 * best_factor, 30 * best_factor], rel=0.05)


def test_a_classical_strength_follows_the_patients_noise_and_not_the_choice_of_validation_slices():
    class Toy(Tuned):
        """At its best where σ is 1.4 times the slice's noise."""

        def denoise_slice(self, scan, sigma_hu):
            return scan.hu[0] + 40 * np.log(sigma_hu / (1.4 * tissue_noise_hu(scan.hu[0]))) ** 2 + 30

    slim, large = pairs([0, 1], (96, 96), noise_hu=15), pairs([2, 3], (96, 96), noise_hu=45)
    (new,) = pairs([4], (96, 96), noise_hu=25)
    for train, validation in ((slim, large), (large, slim)):
        (method := Toy()).fit(train, validation)
        assert method.sigma_hu(new.low) == pytest.approx(1.4 * tissue_noise_hu(new.low.hu[0]), rel=0.03)
