"""Perceptual losses, on features of torchvision's ImageNet V1 networks: ResNet-50 for EDCNN, and VGG16 for WGAN-VGG."""

from torch import Tensor, nn, no_grad
from torch.nn.functional import l1_loss, mse_loss

from ldct_bench import UsageError


def _download(repository: str, revision: str, otherwise: str) -> str:
    """The path of the weights, downloaded from huggingface.co unless they are in its cache."""
    from huggingface_hub import hf_hub_download

    try:
        return str(hf_hub_download(repository, "model.safetensors", revision=revision))
    except Exception as error:
        raise UsageError(
            f"a perceptual loss needs {repository} from huggingface.co ({type(error).__name__}): "
            f"go online once, or run {otherwise}"
        ) from error


def resnet_weights() -> str:
    return _download("timm/resnet50.tv_in1k", "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa", "edcnn:mse")


def vgg_weights() -> str:
    return _download("timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", "wgan-vgg:mse")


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
