"""The two closed-form solves of deep convolutional dictionary learning (Zheng et al., CVPR 2021).

The image model is circular cross-correlation, (d ⋆ X)(n) = Σ_c Σ_a d_c(a)·X_c(n + a), with a dictionary per
image. Shapes: maps X (batch, C, H, W), atoms d (batch, C, k, k), image y (batch, 1, H, W).
"""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional


def atom_spectra(atoms: Tensor, rows: int, columns: int) -> Tensor:
    """d̂: the real-input DFT of each atom, zero-padded with its centre at the origin."""
    side = atoms.shape[-1]
    offsets = torch.arange(side, device=atoms.device, dtype=atoms.dtype) - side // 2
    down, across = (
        torch.exp(-2j * torch.pi * torch.outer(frequencies.to(offsets), offsets))
        for frequencies in (
            torch.fft.fftfreq(rows, dtype=torch.float64),
            torch.fft.rfftfreq(columns, dtype=torch.float64),
        )
    )
    return down @ atoms.to(down.dtype) @ across.T


def synthesise(atoms: Tensor, maps: Tensor) -> Tensor:
    """d ⋆ X, as a sum over taps of shifted channel mixtures."""
    reach = atoms.shape[-1] // 2
    mixtures = (atoms.flatten(2).mT @ maps.flatten(2)).unflatten(-1, maps.shape[-2:])
    taps = zip(mixtures.split(1, dim=1), product(range(-reach, reach + 1), repeat=2), strict=True)
    return torch.stack([mixture.roll((-a, -b), dims=(2, 3)) for mixture, (a, b) in taps]).sum(dim=0)


def solve_maps(maps: Tensor, atoms: Tensor, image: Tensor, weight: Tensor) -> Tensor:
    """argmin over X′ of ‖d ⋆ X′ − y‖² + weight·‖X′ − X‖². `weight` is (batch, 1, 1, 1)."""
    size = image.shape[-2:]
    spectra = atom_spectra(atoms, *size)
    power = (spectra.real.square() + spectra.imag.square()).sum(dim=1, keepdim=True)
    misfit = torch.fft.rfft2(image - synthesise(atoms, maps)) / (weight + power)
    solved: Tensor = maps + torch.fft.irfft2(spectra * misfit, s=size)
    return solved


def _correlations(a: Tensor, b: Tensor, lags: list[tuple[int, ...]], reach: int) -> Tensor:
    """Σₙ a_c(n)·b_c′(n + lag), indices wrapping: (batch, c, c′, lags).

    With both padded to one width and flattened, every lag is a view, so none stores a shifted copy.
    """
    rows, width = a.shape[-2], a.shape[-1] + 2 * reach
    flat_a = functional.pad(a, (0, 2 * reach)).flatten(2)[..., : rows * width - 2 * reach].contiguous()
    flat_b = functional.pad(b, (reach,) * 4, mode="circular").flatten(2).contiguous()
    starts = [(reach + down) * width + reach + across for down, across in lags]
    return torch.stack([flat_a @ flat_b[..., s : s + flat_a.shape[-1]].mT for s in starts], dim=-1)


def solve_atoms(maps: Tensor, atoms: Tensor, image: Tensor, weight: Tensor) -> tuple[Tensor, int]:
    """argmin over d′ of ‖d′ ⋆ X − y‖² + weight·‖d′ − d‖², by Cholesky on (G + weight·I)d′ = r + weight·d.

    Returns:
        The atoms, and for how many images the factorisation failed. Those keep d.
    """
    batch, channels, side, _ = atoms.shape
    reach, span, unknowns = side // 2, 2 * side - 1, channels * side**2
    taps = list(product(range(-reach, reach + 1), repeat=2))
    lags = list(product(range(1 - side, side), repeat=2))

    # The correlation at −lag is the transpose of that at +lag.
    half = _correlations(maps, maps, lags[len(lags) // 2 :], side - 1)
    at_lag = torch.cat([half[..., 1:].flip(-1).transpose(1, 2), half], dim=-1)
    lag_between = [[(p - a + side - 1) * span + q - b + side - 1 for p, q in taps] for a, b in taps]
    gram = at_lag[..., torch.tensor(lag_between)].transpose(2, 3).reshape(batch, unknowns, unknowns)
    projection = _correlations(image, maps, taps, reach).reshape(batch, unknowns, 1)

    rho, start = weight.reshape(batch, 1, 1).double(), atoms.reshape(batch, unknowns, 1).double()
    identity = torch.eye(unknowns, dtype=torch.float64, device=atoms.device)
    system = gram.double() + rho * identity
    factor, info = torch.linalg.cholesky_ex(system.detach())
    failed, target = (info != 0)[:, None, None], projection.double() + rho * start
    factor = torch.where(failed, identity, factor)  # a broken one would turn the whole batch's gradient into NaN
    solved = torch.cholesky_solve(target.detach(), factor)
    if torch.is_grad_enabled():
        # d(A⁻¹b) = A⁻¹(db − dA·x) costs n², where differentiating the factorisation costs n³.
        residual = target - system @ solved
        solved = solved + torch.cholesky_solve(residual - residual.detach(), factor)
    return torch.where(failed, start, solved).to(atoms.dtype).reshape(atoms.shape), int(failed.sum())
