"""The two closed-form solves of deep convolutional dictionary learning (Zheng et al., CVPR 2021).

The image model is circular cross-correlation, (d ⋆ X)(n) = Σ_c Σ_a d_c(a)·X_c(n + a), with a dictionary per
image. Shapes: maps X (batch, C, H, W), atoms d (batch, C, k, k), image y (batch, 1, H, W).
"""

from itertools import product

import torch
from torch import Tensor


def _waves(side: int, count: int, offsets: Tensor) -> Tensor:
    """Return exp(−2πi·f·offset/side) for the first `count` frequencies f, (count, offsets)."""
    turns = torch.outer(torch.arange(count, device=offsets.device), offsets) % side
    return torch.exp(-2j * torch.pi / side * turns.double())


def _offsets(reach: int, like: Tensor) -> Tensor:
    return torch.arange(-reach, reach + 1, device=like.device)


def atom_spectra(atoms: Tensor, rows: int, columns: int) -> Tensor:
    """Return d̂: the real-input DFT of each atom, zero-padded with its centre at the origin."""
    offsets, dtype = _offsets(atoms.shape[-1] // 2, atoms), atoms.dtype.to_complex()
    down, across = _waves(rows, rows, offsets).to(dtype), _waves(columns, columns // 2 + 1, offsets).to(dtype)
    return down @ atoms.to(dtype) @ across.T


def synthesise(atoms: Tensor, maps: Tensor) -> Tensor:
    """Return d ⋆ X, as a sum over taps of shifted channel mixtures."""
    reach = atoms.shape[-1] // 2
    mixtures = (atoms.flatten(2).mT @ maps.flatten(2)).unflatten(-1, maps.shape[-2:])
    taps = zip(mixtures.split(1, dim=1), product(range(-reach, reach + 1), repeat=2), strict=True)
    return torch.stack([mixture.roll((-a, -b), dims=(2, 3)) for mixture, (a, b) in taps]).sum(dim=0)


def solve_maps(maps: Tensor, atoms: Tensor, image: Tensor, weight: Tensor) -> Tensor:
    """Return argmin over X′ of ‖d ⋆ X′ − y‖² + weight·‖X′ − X‖². `weight` is (batch, 1, 1, 1)."""
    size = image.shape[-2:]
    spectra = atom_spectra(atoms, *size)
    power = (spectra.real.square() + spectra.imag.square()).sum(dim=1, keepdim=True)
    misfit = torch.fft.rfft2(image - synthesise(atoms, maps)) / (weight + power)
    solved: Tensor = maps + torch.fft.irfft2(spectra * misfit, s=size)
    return solved


def _correlate(image: Tensor, maps: Tensor, side: int) -> Tensor:
    """Apply the adjoint of `synthesise` in the atoms: Σₙ y(n)·X_c(n + a), in their shape."""
    taps = product(range(-(side // 2), side // 2 + 1), repeat=2)
    shifted = torch.cat([image.roll(tap, dims=(2, 3)) for tap in taps], dim=1)
    return (maps.flatten(2) @ shifted.flatten(2).mT).reshape(*maps.shape[:2], side, side)


def _gram(maps: Tensor, side: int) -> Tensor:
    """Return G[(c, a), (c′, a′)] = Σₙ X_c(n + a)·X_c′(n + a′), which depends on the taps through the lag a′ − a alone.

    Lags along a row are taken from its spectrum, and those down the columns by shifting.
    """
    columns, reach = maps.shape[-1], side - 1
    spectra = torch.fft.rfft(maps).permute(0, 3, 1, 2).contiguous()  # (batch, frequencies, C, rows)
    cross = torch.stack([spectra.conj() @ spectra.roll(-down, dims=-1).mT for down in range(side)], dim=-1)
    at_lag = torch.fft.irfft(cross, columns, dim=1).index_select(1, _offsets(reach, maps) % columns).movedim(1, -1)
    # The correlation at −lag is the transpose of that at +lag.
    at_lag = torch.cat([at_lag[..., 1:, :].flip(-2, -1).transpose(1, 2), at_lag], dim=-2).double()
    by_taps = at_lag.unfold(-2, side, 1).unfold(-2, side, 1).flip(3, 4)  # (batch, c, c′, a, a, a′, a′)
    gram: Tensor = by_taps.permute(0, 1, 3, 4, 2, 5, 6).flatten(1, 3).flatten(2)
    return gram


def solve_atoms(maps: Tensor, atoms: Tensor, image: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Find argmin over d′ of ‖d′ ⋆ X − y‖² + weight·‖d′ − d‖², by Cholesky on (G + weight·I)d′ = r + weight·d.

    Returns:
        The atoms, and for how many images the factorisation failed. Those keep d.
    """
    side = atoms.shape[-1]
    with torch.no_grad():
        system = _gram(maps, side)
        system.diagonal(dim1=1, dim2=2).add_(weight.flatten(1))
        factor, info = torch.linalg.cholesky_ex(system)
        failed = (info != 0)[:, None, None]
        # A broken one would turn the whole batch's gradient into NaN.
        factor.masked_fill_(failed, 0).diagonal(dim1=1, dim2=2).add_(failed[:, 0])

    def solve(target: Tensor) -> Tensor:
        halfway = torch.linalg.solve_triangular(factor, target.flatten(1)[..., None], upper=False)
        return torch.reshape(torch.linalg.solve_triangular(factor.mT, halfway, upper=True), atoms.shape)

    with torch.no_grad():
        solved = solve(_correlate(image, maps, side).double() + weight.double() * atoms).to(atoms.dtype)
    if torch.is_grad_enabled():
        # d(A⁻¹b) = A⁻¹(db − dA·x), and b − Ax needs no G. So neither G nor its factor is differentiated.
        residual = (_correlate(image - synthesise(solved, maps), maps, side) + weight * (atoms - solved)).double()
        solved = solved + solve(residual - residual.detach()).to(atoms.dtype)
    return torch.where(failed[..., None], atoms, solved), failed.sum()
