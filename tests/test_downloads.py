"""Pretrained weights, with huggingface.co replaced by a local file."""

import hashlib

import pytest

from ldct_bench import Pretrained, UsageError
from ldct_bench.methods.layers.perceptual import resnet_weights, vgg_weights


def test_pretrained_weights_are_pinned_and_checked_on_every_use(tmp_path, monkeypatch):
    file, asked = tmp_path.resolve() / "model.safetensors", []
    file.write_bytes(b"weights")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, revision: asked.append(revision) or str(file))
    weights = Pretrained("lab/net", "abc", hashlib.sha256(b"weights").hexdigest())
    assert (weights.fetch("it needs lab/net"), asked) == (file, ["abc"])
    file.write_bytes(b"damaged")
    for fetch in (lambda: weights.fetch("it needs lab/net"), resnet_weights, vgg_weights):
        with pytest.raises(UsageError, match="does not have the published SHA-256"):
            fetch()


def test_offline_the_message_names_the_variant_that_needs_no_download(monkeypatch):
    def offline(*_, revision):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UsageError) as raised:
        vgg_weights()
    assert str(raised.value) == (
        "a perceptual loss needs timm/vgg16.tv_in1k from huggingface.co (ConnectionError): "
        "go online once, or run wgan-vgg:mse"
    )
