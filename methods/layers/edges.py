"""Edge filters whose shape is fixed and whose strength is learned, for EDCNN and ECDAW-Net."""

import torch
from torch import Tensor, nn
from torch.nn import functional

SOBEL = (
    ((-1, -2, -1), (0, 0, 0), (1, 2, 1)),
    ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1)),
    ((-2, -1, 0), (-1, 0, 1), (0, 1, 2)),
    ((0, 1, 2), (-1, 0, 1), (-2, -1, 0)),
)
LAPLACIAN_OF_GAUSSIAN = (
    ((0, 0, -1, 0, 0), (0, -1, -2, -1, 0), (-1, -2, 16, -2, -1), (0, -1, -2, -1, 0), (0, 0, -1, 0, 0)),
)


class TemplateConv(nn.Module):
    """Channel c is gain_c · (template c mod len(templates)) ⋆ image + bias_c."""

    templates: Tensor

    def __init__(self, templates: tuple[tuple[tuple[int, ...], ...], ...], channels: int) -> None:
        super().__init__()
        cycled = [[templates[channel % len(templates)]] for channel in range(channels)]
        self.register_buffer("templates", torch.tensor(cycled, dtype=torch.float32), persistent=False)
        self.gain = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def kernels(self) -> Tensor:
        return self.gain[:, None, None, None] * self.templates

    def forward(self, image: Tensor) -> Tensor:
        return functional.conv2d(image, self.kernels(), self.bias, padding=self.templates.shape[-1] // 2)
