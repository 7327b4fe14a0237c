"""Backbones by name: where their weights come from, and what input they expect."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from dalab.config import Options
from dalab.engine.cpu import FlatBatchNorm
from dalab.errors import DalabError, unknown

ALIASES = {
    "resnet50": "resnet50.tv_in1k",
    "dinov2-small": "vit_small_patch14_dinov2.lvd142m",
    "dinov2": "vit_base_patch14_dinov2.lvd142m",
}
OWN = "custom"  # stands for a user's own module in the options
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
TINY_IMAGE = 64  # pixels; pretrained networks have little to say about anything smaller


class Backbone(nn.Module):
    """A network between its input scaling and its pooling: always gives B x width."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self.network = network
        for name, value in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(value).view(-1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        out = self.network((x / 255).sub_(self.mean).div_(self.std) if x.ndim == 4 else x)
        if isinstance(out, list | tuple):  # timm's features_only gives a map for each stage
            out = out[-1]
        return out.mean(dim=(2, 3)) if out.ndim == 4 else out.flatten(1)


def small_cnn() -> nn.Sequential:
    """Three strided convolutions: enough for digits, and quick enough for a classroom."""
    layers: list[nn.Module] = []
    for inputs, outputs, kernel in [(3, 16, 5), (16, 32, 3), (32, 64, 3)]:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride=2, padding=kernel // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    layers[-2] = FlatBatchNorm(outputs)
    return nn.Sequential(*layers)


def mlp(inputs: int, width: int, hidden_layers: int) -> nn.Sequential:
    """Fully connected layers, for a table of measurements."""
    layers: list[nn.Module] = []
    for layer in range(hidden_layers):
        layers += [nn.Linear(width if layer else inputs, width), nn.BatchNorm1d(width), nn.ReLU()]
    return nn.Sequential(*layers)


def _timm_config(name: str) -> Any:
    import timm

    full_name = ALIASES.get(name, name)
    try:
        config = timm.get_pretrained_cfg(full_name)
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None or not config.has_weights or not timm.is_model(full_name):
        raise unknown("backbone", name, ["auto", "cnn", "mlp", *ALIASES, *timm.list_pretrained()])
    return config


def _weights_at_hand(name: str, repository: str) -> dict[str, Any]:
    """What points timm at weights that it has downloaded before, so that it asks no server.

    Without those or a network, fail at once: the download itself would retry for a minute.
    """
    import huggingface_hub as hub

    files = ("model.safetensors", "pytorch_model.bin")
    for file in files:
        if isinstance(path := hub.try_to_load_from_cache(repository, file), str):
            return {"file": path, "custom_load": False}
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, files[0]), timeout=10)
    except hub.errors.EntryNotFoundError:
        pass  # reachable, with its weights in the other file
    except Exception as error:  # its type depends on which HTTP library the hub's version uses
        raise DalabError(
            f"Could not fetch the weights of {name} from huggingface.co. Without a network, copy "
            f"~/.cache/huggingface (or $HF_HOME) from a machine that has run it. The cause: {error}"
        ) from None
    return {}


def _from_timm(name: str, image_size: int | None, pretrained: bool) -> Backbone:
    import timm

    config = _timm_config(name)
    extra: dict[str, Any] = {"img_size": image_size} if config.fixed_input_size else {}
    if pretrained and config.hf_hub_id:
        extra["pretrained_cfg_overlay"] = _weights_at_hand(name, config.hf_hub_id)
    network = timm.create_model(ALIASES.get(name, name), pretrained, num_classes=0, **extra)
    return Backbone(network, config.mean, config.std)


def _from_module(module: nn.Module) -> Backbone:
    """A copy, so that the user's module is never changed, without any ImageNet classifier."""
    network: Any = copy.deepcopy(module).cpu()
    if hasattr(network, "reset_classifier"):  # timm's
        network.reset_classifier(0)
    elif type(network).__module__.startswith("torchvision."):
        for name, layer in reversed(list(network.named_modules())):
            if isinstance(layer, nn.Linear):
                if name.split(".")[0] in ("fc", "classifier", "head", "heads"):
                    network.set_submodule(name, nn.Identity())
                break
    config = getattr(network, "pretrained_cfg", IMAGENET)
    return Backbone(network, config["mean"], config["std"])


def build(options: Options, width: int, own: nn.Module | None, pretrained: bool = True) -> Backbone:
    """The backbone that resolved options name. `width` is that of feature arrays."""
    if options.backbone == "mlp":
        return Backbone(mlp(width, options.bottleneck, options.hidden_layers))
    if options.backbone == "cnn":
        return Backbone(small_cnn())
    if options.backbone != OWN:
        return _from_timm(options.backbone, options.image_size, pretrained)
    if own is None:
        raise DalabError("This run used your own module: pass it again, as backbone=module.")
    return _from_module(own)


def trained_part(
    options: Options, width: int, own: nn.Module | None, pretrained: bool = True
) -> tuple[nn.Module, int]:
    """What is trained ahead of the bottleneck, and how many features it gives.

    A frozen backbone is not part of it: its `width` features are the input.
    """
    if not options.finetune:
        options = options.model_copy(update={"backbone": "mlp", "image_size": None})
    if options.backbone == "mlp" and not options.hidden_layers:
        return nn.Identity(), width
    backbone, side = build(options, width, own, pretrained), options.image_size
    with torch.no_grad():
        outputs = backbone.eval()(torch.zeros((2, 3, side, side) if side else (2, width))).shape[1]
    return backbone.requires_grad_(True), outputs


def usual_size(name: str) -> int:
    """The side of the images that a pretrained backbone is given."""
    if name in (*ALIASES, OWN) or "dinov2" in name:
        return 224  # DINOv2's own 518 pixels cost five times as much
    return _timm_config(name).input_size[-1]


def looks_untrained(module: nn.Module) -> bool:
    means = [buffer for name, buffer in module.named_buffers() if name.endswith("running_mean")]
    return bool(means) and not any(mean.any() for mean in means)
