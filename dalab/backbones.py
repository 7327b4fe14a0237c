"""Backbones by name: which one suits a task, where its weights come from, what input it expects."""

import copy
import hashlib
from typing import Any

import torch
from torch import Tensor, nn

from dalab.config import Options
from dalab.data.tasks import Task
from dalab.errors import DalabError, unknown
from dalab.networks import mlp, small_cnn
from dalab.recipes import Regime

ALIASES = {"resnet50": "resnet50.tv_in1k", "dinov2": "vit_base_patch14_dinov2.lvd142m"}
OWN = "custom"  # stands for a user's own module in the options
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
TINY_IMAGE = 64  # pixels; pretrained networks have little to say about anything smaller
EMBEDDING_WIDTH = 32  # arrays at least this wide are taken for some network's features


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
        out = self.network((x / 255 - self.mean) / self.std if x.ndim == 4 else x)
        return out.mean(dim=(2, 3)) if out.ndim == 4 else out.flatten(1)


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


def _check_reachable(name: str, repository: str) -> None:
    """Fail at once where there is no network: the download itself would retry for a minute."""
    import huggingface_hub as hub

    files = ("model.safetensors", "pytorch_model.bin")
    if any(isinstance(hub.try_to_load_from_cache(repository, file), str) for file in files):
        return
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, files[0]), timeout=10)
    except hub.errors.EntryNotFoundError:
        return  # reachable, with its weights in the other file
    except Exception as error:  # its type depends on which HTTP library the hub's version uses
        raise DalabError(
            f"Could not fetch the weights of {name} from huggingface.co. Without a network, copy "
            f"~/.cache/huggingface (or $HF_HOME) from a machine that has run it. The cause: {error}"
        ) from None


def _from_timm(name: str, image_size: int | None, pretrained: bool) -> Backbone:
    import timm

    config = _timm_config(name)
    sized: dict[str, Any] = {"img_size": image_size} if config.fixed_input_size else {}
    if pretrained and config.hf_hub_id:
        _check_reachable(name, config.hf_hub_id)
    network = timm.create_model(ALIASES.get(name, name), pretrained, num_classes=0, **sized)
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


def identity(name: str, own: nn.Module | None) -> str:
    """What tells one backbone from another: a name, or a module's layers and weights."""
    if own is None:
        return ALIASES.get(name, name)
    digest = hashlib.sha256(repr(own).encode())
    for tensor in own.state_dict().values():
        digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy())
    return digest.hexdigest()


def _looks_untrained(module: nn.Module) -> bool:
    means = [buffer for name, buffer in module.named_buffers() if name.endswith("running_mean")]
    return bool(means) and not any(mean.any() for mean in means)


def choose(task: Task, options: Options, own: nn.Module | None) -> tuple[Options, Regime]:
    """Settle `backbone`, `finetune` and `image_size`, and say what kind of training that makes."""
    name, side = options.backbone, task.image_side
    if name == "auto":
        name = "mlp" if side is None else "cnn" if side <= TINY_IMAGE else "resnet50"
    size: int | None = 224  # for DINOv2 too, whose own 518 pixels cost five times as much
    if name not in (*ALIASES, "mlp", "cnn", OWN) and "dinov2" not in name:
        size = _timm_config(name).input_size[-1]
    if name != OWN and (name == "mlp") != (side is None):
        held = "feature arrays, which need mlp" if side is None else "images"
        raise DalabError(f"The backbone {name} does not suit this task: it holds {held}.")

    fresh = name in ("mlp", "cnn") or (own is not None and (side is None or _looks_untrained(own)))
    finetune = fresh if options.finetune == "auto" else options.finetune
    if name == "cnn" and not finetune:
        raise DalabError(
            "The small CNN starts from random weights, so it cannot be frozen. Leave finetune at "
            "auto, or choose a pretrained backbone such as resnet50."
        )
    regime: Regime = "frozen" if not finetune else "scratch" if fresh else "pretrained"
    if side is None:
        size = None
        if name == "mlp":
            regime = "frozen" if len(task.source.items[0]) >= EMBEDDING_WIDTH else "points"  # type: ignore[arg-type]
    elif name == "cnn" or (name == OWN and side <= TINY_IMAGE):
        size = min(max(side, 8), TINY_IMAGE)
    chosen = {
        "backbone": name,
        "finetune": finetune,
        "image_size": size and (options.image_size or size),
    }
    return options.model_copy(update=chosen), regime
