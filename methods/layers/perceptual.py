"""Perceptual losses, on features of torchvision's ImageNet V1 networks: ResNet-50 for EDCNN, and VGG16 for WGAN-VGG."""

from torch import Tensor, nn, no_grad
from torch.nn.functional import l1_loss, mse_loss

from ldct_bench import VGG16, Pretrained

RESNET50 = Pretrained(
    "timm/resnet50.tv_in1k",
    revision="78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    sha256="5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
)


def resnet_weights() -> str:
    return str(RESNET50.fetch(f"a perceptual loss needs {RESNET50.repository}", otherwise="run edcnn:mse"))


def vgg_weights() -> str:
    return str(VGG16.fetch(f"a perceptual loss needs {VGG16.repository}", otherwise="run wgan-vgg:mse"))


class VGGLoss(nn.Module):
    """The mean absolute difference of VGG16's last convolution, before its ReLU, with no ImageNet normalisation."""

    def __init__(self) -> None:
        from safetensors import safe_open
        from torchvision.models.vgg import cfgs, make_layers

        super().__init__()
        self.features = make_layers(cfgs["D"])[:-2]
        with safe_open(vgg_weights(), "pt") as file:
            self.load_state_dict({key: file.get_tensor(key) for key in self.state_dict()})
        self.requires_grad_(False).eval()

    def forward(self, estimate: Tensor, reference: Tensor) -> Tensor:
        return l1_loss(*(self.features(image.expand(-1, 3, -1, -1)) for image in (estimate, reference)))


class PerceptualLoss(nn.Module):
    """¼ Σᵢ MSE(φᵢ(estimate), φᵢ(reference)) over the four residual stages, with no ImageNet normalisation."""

    def __init__(self) -> None:
        from safetensors.torch import load_file
        from torchvision.models import resnet50

        super().__init__()
        net = resnet50()
        net.load_state_dict(load_file(resnet_weights()))
        stem = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool, net.layer1)
        self.stages = nn.ModuleList([stem, net.layer2, net.layer3, net.layer4])
        self.requires_grad_(False).eval()

    def forward(self, estimate: Tensor, reference: Tensor) -> Tensor:
        total = estimate.new_zeros(())
        estimate, reference = estimate.expand(-1, 3, -1, -1), reference.expand(-1, 3, -1, -1)
        for stage in self.stages:
            estimate = stage(estimate)
            with no_grad():
                reference = stage(reference)
            total = total + mse_loss(estimate, reference)
        return total / len(self.stages)
