"""EDCNN's perceptual loss: ResNet-50 features, with the ImageNet V1 weights that its authors used."""

from torch import Tensor, nn, no_grad
from torch.nn.functional import mse_loss

from ldct_bench import UsageError

REPOSITORY = "timm/resnet50.tv_in1k"
REVISION = "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa"


def resnet_weights() -> str:
    """The path of the weights, downloaded from huggingface.co unless they are in its cache."""
    from huggingface_hub import hf_hub_download

    try:
        return str(hf_hub_download(REPOSITORY, "model.safetensors", revision=REVISION))
    except Exception as error:
        raise UsageError(
            f"EDCNN's perceptual loss needs {REPOSITORY} from huggingface.co ({type(error).__name__}): "
            "go online once, or run edcnn:mse"
        ) from error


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
