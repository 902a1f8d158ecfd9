"""ECDAW-Net: a convolutional dictionary with adaptive windows, unrolled by proximal gradient descent.

Y. Liu, R. Yan et al., "Enhancement based convolutional dictionary network with adaptive window for low-dose
CT denoising", J. X-Ray Sci. Technol. 31(6):1165–1187, 2023. Equation numbers are the paper's. With X the
low-dose image, the dictionary 𝒟 represents its noise, and the network solves

    min over Y, Z of ‖X − Y − 𝒟Z‖² + ζ₁φ(Z) + ζ₂φ(Y).                                                    (8)

No code of its authors was found and the paper leaves parts open: **those are our reconstruction**, listed in
`ECDAWNet.reconstructed`. Departures are listed in `ECDAWNet.departures`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ldct_bench import (
    METAL_LIMIT,
    PLAIN_TRAINING,
    UNIT_SCALING,
    Batch,
    Citation,
    Exhibit,
    Network,
    NetworkSettings,
    Scan,
    register,
)

from .layers.edges import LAPLACIAN_OF_GAUSSIAN, SOBEL, TemplateConv
from .layers.joins import joined
from .layers.norms import FoldingSequential
from .layers.sides import OddSide


class ECDAWSettings(NetworkSettings):
    """Sizes and the four switches of the paper's ablation.

    Attributes:
        stages: S, counting the start (15) as the first.
        modules: Hybrid dilated modules per proximal network.
        dictionary_gain: κ. With the printed 1, η₁‖𝒟‖² ≈ 13, and gradient descent diverges above 2.
        energy_weight: τ in (16).
        matched_gain: Without the window, atoms are scaled by its mean, so that η₁‖𝒟‖² stays what it is with one.
    """

    atoms: PositiveInt = 32
    atom_px: OddSide = 9
    stages: int = Field(default=10, ge=2)
    modules: PositiveInt = 4
    edge_maps: PositiveInt = 16
    dictionary_gain: PositiveFloat = 0.1
    energy_weight: NonNegativeFloat = 0.01
    window: bool = True
    matched_gain: bool = True
    dilation: bool = True
    edges: bool = True


class WindowedDictionary(nn.Module):
    """𝒟, whose atoms are D̃ᵢ = κ·αᵢ ⊙ wwᵀ ⊙ Dᵢ (5, 6)."""

    hamming: Tensor

    def __init__(self, settings: ECDAWSettings) -> None:
        super().__init__()
        side = settings.atom_px
        self.kappa, self.padding = settings.dictionary_gain, side // 2
        self.d = nn.Parameter(torch.empty(1, settings.atoms, side, side).uniform_(0, 0.2))
        self.alpha = nn.Parameter(torch.ones_like(self.d)) if settings.window else None
        w = torch.hamming_window(side, periodic=False, alpha=25 / 46, beta=21 / 46)  # (4)
        self.register_buffer("hamming", torch.outer(w, w), persistent=False)
        self.flat_window = float(self.hamming.mean()) if settings.matched_gain else 1.0

    def windows(self) -> Tensor:
        return torch.full_like(self.d, self.flat_window) if self.alpha is None else self.alpha * self.hamming

    def atoms(self) -> Tensor:
        return self.kappa * self.windows() * self.d

    def forward(self, z: Tensor) -> Tensor:
        """Return 𝒟Z = Σᵢ D̃ᵢ ⊗ Zᵢ (7), summed over the atoms' rows, since a convolution to one channel is slow."""
        by_row = functional.conv2d(z, self.atoms().transpose(0, 2).contiguous(), padding=self.padding)
        rows = [plane[:, :, row : row + z.shape[2]] for row, plane in enumerate(by_row.split(1, dim=1))]
        return torch.stack(rows).sum(dim=0)

    def adjoint(self, image: Tensor) -> Tensor:
        """Apply 𝒟ᵀ: the convolution with the same atoms, mirrored.

        It goes by rows too, for its gradient has one channel.
        """
        padded = functional.pad(image, (0, 0, self.padding, self.padding))
        rows = joined(*(padded[:, :, row : row + image.shape[2]] for row in range(2 * self.padding + 1)))
        return functional.conv2d(rows, self.atoms().flip(2, 3).permute(1, 2, 0, 3), padding=(0, self.padding))


class HybridDilatedModule(nn.Module):
    """Table 1's three layers with batch norm, and a skip. It starts as the identity."""

    def __init__(self, width: int, dilated: bool) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for side, dilation in ((5, 1), (3, 2), (3, 3)) if dilated else ((3, 1),) * 3:
            conv = nn.Conv2d(width, width, side, padding=dilation * (side // 2), dilation=dilation, bias=False)
            norm = nn.BatchNorm2d(width)
            layers += [conv, norm, nn.ReLU(inplace=True)]
        nn.init.zeros_(norm.weight)
        self.body = FoldingSequential(*layers[:-1])

    def forward(self, z: Tensor) -> Tensor:
        z = z.contiguous(memory_format=torch.channels_last)
        output: Tensor = self.body(z).add_(z)
        return output


def proximal_network(width: int, settings: ECDAWSettings) -> nn.Sequential:
    return nn.Sequential(*(HybridDilatedModule(width, settings.dilation) for _ in range(settings.modules)))


class EdgeModule(nn.Module):
    """Learned Sobel and Laplacian-of-Gaussian maps, mixed into one. It starts at zero."""

    def __init__(self, maps: int) -> None:
        super().__init__()
        self.sobel, self.log = TemplateConv(SOBEL, maps), TemplateConv(LAPLACIAN_OF_GAUSSIAN, maps)
        self.mix = nn.Conv2d(2 * maps, 1, 1)
        for weight in self.mix.parameters():
            nn.init.zeros_(weight)

    def forward(self, image: Tensor) -> Tensor:
        edges: Tensor = self.mix(torch.cat([self.sobel(image), self.log(image)], dim=1))
        return edges


class Iterate(NamedTuple):
    y: Tensor  # the estimate
    b: Tensor  # auxiliary maps, which widen the one-channel estimate for its proximal network
    z: Tensor  # coefficient maps
    mu: Tensor  # the noise, 𝒟Z


class Stage(nn.Module):
    """One iteration of Algorithm 1."""

    def __init__(self, settings: ECDAWSettings) -> None:
        super().__init__()
        self.eta_1, self.eta_2 = nn.Parameter(torch.tensor(0.1)), nn.Parameter(torch.tensor(0.5))
        self.prox_z = proximal_network(settings.atoms, settings)
        self.prox_y = proximal_network(1 + settings.atoms, settings)
        self.edge = EdgeModule(settings.edge_maps) if settings.edges else None

    def forward(self, x: Tensor, last: Iterate, dictionary: WindowedDictionary) -> Iterate:
        z = self.prox_z(last.z - self.eta_1 * dictionary.adjoint(last.mu + last.y - x))  # (13)
        mu = dictionary(z)  # (7)
        u = (1 - self.eta_2) * last.y + self.eta_2 * (x - mu)  # (14)
        v, b = self.prox_y(joined(u, last.b)).tensor_split([1], dim=1)
        return Iterate(v + self.edge(u) if self.edge else v, b, z, mu)


class UnrolledNetwork(nn.Module):
    def __init__(self, settings: ECDAWSettings) -> None:
        super().__init__()
        self.dictionary = WindowedDictionary(settings)
        self.c = nn.Conv2d(1, settings.atoms, settings.atom_px, padding=settings.atom_px // 2, bias=False)
        self.prox_y = proximal_network(1 + settings.atoms, settings)
        self.stages = nn.ModuleList(Stage(settings) for _ in range(settings.stages - 1))

    def iterates(self, x: Tensor) -> Iterator[Iterate]:
        y, b = self.prox_y(joined(x, self.c(x))).tensor_split([1], dim=1)  # (15)
        yield (last := Iterate(y, b, z=torch.zeros_like(b), mu=torch.zeros_like(x)))
        for stage in self.stages:
            yield (last := stage(x, last, self.dictionary))

    def forward(self, x: Tensor) -> tuple[Iterate, Iterate]:
        """Return the start and the last iterate."""
        iterates = self.iterates(x)
        first = last = next(iterates)
        for iterate in iterates:  # one at a time, since each holds all feature maps
            last = iterate
        return first, last


def local_energy(image: Tensor) -> Tensor:
    """Return E(I)(n) = ⅛ Σ (I(n) − I(n′))² over the eight neighbours n′, with the border repeated (18)."""
    neighbourhoods = functional.unfold(functional.pad(image, (1, 1, 1, 1), mode="replicate"), 3)
    return (image.flatten(2) - neighbourhoods).square().sum(dim=1).view_as(image) / 8


def compound_loss(target: Tensor, estimate: Tensor, tau: float) -> Tensor:
    """Return ℓ = MSE + τ·mean|E(target) − E(estimate)| (16, 17)."""
    energy = functional.l1_loss(local_energy(estimate), local_energy(target))
    return functional.mse_loss(estimate, target) + tau * energy


@register("ecdaw-net")
class ECDAWNet(Network):
    settings: ECDAWSettings
    module: UnrolledNetwork
    title = "ECDAW-Net"
    citation = Citation(
        "liu2023ecdaw",
        "Y. Liu and R. Yan and Y. Liu and P. Zhang and Y. Chen and Z. Gui",
        "Enhancement based convolutional dictionary network with adaptive window for low-dose CT denoising",
        "Journal of X-Ray Science and Technology 31(6):1165–1187",
        2023,
        "10.3233/XST-230094",
    )
    reconstructed = (
        "No code was found. Inferred: four modules per proximal network with the start counted as a stage "
        "(3.48M parameters against the paper's 3.46M), the order of layers in a module, the LoG template, the "
        "edge module's input, the start as the identity, the intensity scale, and in its recipe the crops, "
        "flips, epoch length and geometric decay."
    )
    channels_last = replayable = True
    recipe_settings = ("energy_weight",)
    presets = {
        "quick": {
            "atoms": 7,
            "stages": 3,
            "modules": 1,
            "edge_maps": 4,
            "scaling": METAL_LIMIT,
            "training": {"steps": 330},
        },
        "standard": {"scaling": METAL_LIMIT},
        "published": {
            "scaling": UNIT_SCALING,
            "training": PLAIN_TRAINING
            | {
                "epochs": 30,
                "patches_per_slice": 64,  # a 512×512 slice's area
                "batch": 8,
                "augment": "flips",
                "learning_rate": 1e-4,
                "schedule": "geometric",
                "final_learning_rate": 4e-6,
            },
        },
    }
    variants = {
        "no-window": {"window": False},
        "no-dilation": {"dilation": False},
        "no-compound-loss": {"energy_weight": 0.0},
        "no-edges": {"edges": False},
    }

    def build(self) -> nn.Module:
        return UnrolledNetwork(self.settings)

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        last: Iterate = self.module(low)[1]
        return last.y

    def loss(self, batch: Batch) -> Tensor:
        """Return L = 0.1·ℓ(Y, Y⁰) + 0.9·ℓ(Y, Yˢ) + ℓ(X − Y, μˢ) (19)."""
        x, y, tau = batch.low, batch.reference, self.settings.energy_weight
        start, last = self.module(x)
        return (
            0.1 * compound_loss(y, start.y, tau)
            + 0.9 * compound_loss(y, last.y, tau)
            + compound_loss(x - y, last.mu, tau)
        )

    @torch.no_grad()
    def exhibits(self, scan: Scan) -> list[Exhibit]:
        from .layers.dictionary_figures import dictionary_exhibits, stage_exhibit

        dictionary = self.module.eval().dictionary
        offset_hu, scale_hu = self.scale.offset_and_unit_hu(scan.hu, scan.dose)
        estimates_hu, noise_hu = [], []
        for iterate in self.module.iterates(self.encode(scan.hu, scan.hu, scan.dose)):
            estimates_hu.append((iterate.y[0, 0] * scale_hu + offset_hu).cpu().numpy())
            noise_hu.append((iterate.mu[0, 0] * scale_hu).cpu().numpy())
        bare, windows = (tensor[0].detach().cpu().numpy() for tensor in (dictionary.d, dictionary.windows()))
        return [*dictionary_exhibits(bare, windows), stage_exhibit(scan.hu[0], estimates_hu, noise_hu)]

    def departures(self) -> list[str]:
        ours = self.settings
        departures = {
            f"The dictionary is scaled by κ = {ours.dictionary_gain:g}, since the printed initialisation "
            "diverges. The step sizes η₁ and η₂ are learned per stage, from the printed values.": True,
            "The window has as many taps as an atom, where equation 4 gives one more. The local-energy loss is "
            "a mean, not a sum, and compares the estimate with the target.": True,
            "Ablation: no adaptive window.": not ours.window,
            "Atoms are scaled by the window's mean, so that the step size stays as stable as with it.": (
                ours.matched_gain and not ours.window
            ),
            "Ablation: MSE alone, without the local-energy loss.": not ours.energy_weight,
            "Ablation: plain 3×3 layers in place of the hybrid dilated ones.": not ours.dilation,
            "Ablation: no edge module.": not ours.edges,
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
