import os

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import qhybrid as qh
from qhybrid.models import pretrained
from qhybrid.models.pretrained import Pretrained
from qhybrid.spec import make_spec
from qhybrid.training import RunSpec, prepare


@pytest.fixture(autouse=True)
def _isolate_feature_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained.pooch, "os_cache", lambda name: tmp_path / "cache")


def write_backbone(directory, seed):
    torch.manual_seed(seed)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    (network := transformers.ResNetModel(config).eval()).save_pretrained(directory)
    settings = '{"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.2, 0.2], "size": 16}'
    (directory / "preprocessor_config.json").write_text(settings)
    pretrained._load_backbone.cache_clear()
    return network


@pytest.mark.slow
def test_real_backbone_matches_transformers_pipeline():
    pixels = np.random.default_rng(0).integers(0, 256, (1, 3, 224, 224), dtype=np.uint8)
    layer = Pretrained()
    processor = transformers.BitImageProcessorPil.from_pretrained(layer.backbone)
    processed = processor(pixels[0], do_resize=False, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(layer.backbone)(**processed).pooler_output
    features = layer(torch.tensor(pixels) / 255)
    assert features.shape == (1, 768)
    torch.testing.assert_close(features[:, :384], expected, atol=1e-3, rtol=1e-3)


def test_saved_model_uses_cache_and_rejects_changed_weights(tmp_path):
    network, images = write_backbone(tmp_path / "net", 0), torch.rand(20, 1, 16, 16)
    model = nn.Sequential(Pretrained(tmp_path / "net"))
    expected = network((images - torch.tensor([0.5, 0.4, 0.3]).view(3, 1, 1)) / 0.2).pooler_output
    torch.testing.assert_close(model(images[3:]), expected.flatten(1)[3:], atol=1e-5, rtol=1e-4)
    original_features = model(images)
    qh.save(model, tmp_path / "model.qh")

    write_backbone(tmp_path / "net", 1)
    loaded = qh.load(tmp_path / "model.qh")
    assert torch.equal(loaded(images), original_features)  # from the cache
    with pytest.raises(ValueError, match="other weights"):
        loaded(1 - images)
    assert not torch.equal(Pretrained(tmp_path / "net")(images), original_features)


def test_directory_without_network_raises(tmp_path):
    with pytest.raises(ValueError, match="as a pretrained image network"):
        Pretrained(tmp_path)


def test_backbone_processes_each_image_once_on_gpu(tmp_path):
    pytest.importorskip("triton")
    from tests.support.fake_gpu import use_fake_gpu

    write_backbone(tmp_path / "net", 0)
    network, cuda_flags = pretrained._load_backbone(str(tmp_path / "net")).network, []
    network.register_forward_pre_hook(
        lambda _, arguments: cuda_flags.extend(x.is_cuda for x in arguments[0])
    )
    settings = {
        "data": {"samples": 30, "classes": [0, 1]},
        "model": {"reducer": "pretrained", "backbone": str(tmp_path / "net"), "layers": 1},
        "training": {"epochs": 1, "gpu": True},
    }
    with use_fake_gpu():
        prepare(make_spec(settings, RunSpec)).fit(validate=True)
    assert cuda_flags == [True] * 30


@pytest.mark.parametrize("setting", [None, "0"])
def test_repository_without_safetensors_is_rejected_without_conversion(
    setting, tmp_path, monkeypatch
):
    network, variable = write_backbone(tmp_path / "net", 0), "DISABLE_SAFETENSORS_CONVERSION"
    (tmp_path / "net" / "model.safetensors").unlink()
    torch.save(network.state_dict(), tmp_path / "net" / "pytorch_model.bin")
    with pytest.raises(ValueError, match=r"expected its weights in model\.safetensors"):
        Pretrained(tmp_path / "net")

    def find_files(path_or_repo_id, filenames, **_):
        paths = [tmp_path / "net" / name for name in filenames]
        return [str(path) for path in paths if path.exists()] or None

    conversions = []
    monkeypatch.setattr("transformers.utils.hub.cached_files", find_files)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("transformers.modeling_utils.is_offline_mode", lambda: False)
    monkeypatch.setattr(
        "transformers.modeling_utils.auto_conversion",
        lambda name, **_: conversions.append(name) or (None, "main", False),
    )
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("used the network"))
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("used the network"))
    monkeypatch.setenv(variable, setting) if setting else monkeypatch.delenv(variable, False)
    with pytest.raises(ValueError, match=r"expected its weights in model\.safetensors"):
        Pretrained("someone/network")
    assert not conversions
    assert os.environ.get(variable) == setting
