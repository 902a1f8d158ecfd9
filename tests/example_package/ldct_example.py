"""A method, a data set and a report, as an installed package offers them."""

from scipy.ndimage import uniform_filter

from ldct_bench import Dataset, Denoiser, Report, register
from ldct_bench.data.index import Index
from ldct_bench.data.pairing import Pairing


@register("box")
class Box(Denoiser):
    def denoise(self, scan):
        return uniform_filter(scan.hu, size=(1, 3, 3))


@register("before-after")
class BeforeAfter(Dataset):
    """A folder per subject, each with before.npy at full dose and after.npy at a third of it."""

    @classmethod
    def recognises(cls, survey):
        return any(one.path.name == "before.npy" for one in survey.slices)

    def index(self, survey):
        series, pairing = {slices[0].path: slices for slices in survey.series()}, Pairing()
        for folder in sorted({path.parent for path in series}):
            pairing.add(series[folder / "after.npy"], series[folder / "before.npy"], folder.name, "1", 0.33)
        return Index(self.name, "Before and after", "scanned", tuple(pairing.entries), warnings=pairing.warnings())


@register("best")
class Best(Report):
    def write(self, results, folder):
        psnr = results.scores.query("metric == 'psnr' and region == 'whole'").groupby("method").value.mean()
        (folder / "best.txt").write_text(psnr.idxmax())
