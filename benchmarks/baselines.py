"""What dalab's speed is measured against: the usual recipes, written plainly and fairly."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from dalab import losses
from dalab.data.benchmarks import benchmark_folder
from dalab.networks import Discriminator, reverse_gradient

RESNET50 = "resnet50.tv_in1k"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORKERS = 4 if DEVICE == "cuda" else 1  # on two cores, more workers only slow the network down


def loader(domain: str, transform: Any, **options: Any) -> DataLoader:
    folder: Path = benchmark_folder("office31", domain)
    images = ImageFolder(folder / "images" if (folder / "images").is_dir() else folder, transform)
    return DataLoader(images, num_workers=WORKERS, pin_memory=DEVICE == "cuda", **options)


def finetuning_steps(method: str, batch_size: int) -> Iterator[None]:
    """The reference recipe: float32, NCHW, a DataLoader with torchvision's transforms."""
    augment = transforms.Compose(
        [
            transforms.Resize((256, 256)),
            transforms.RandomResizedCrop(224) if method == "mcc" else transforms.RandomCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )

    def forever(domain: str) -> Iterator[list[Tensor]]:
        batches = loader(
            domain,
            augment,
            batch_size=batch_size,
            shuffle=True,
            drop_last=True,
            persistent_workers=True,
        )
        return (
            [t.to(DEVICE, non_blocking=True) for t in batch] for _ in count() for batch in batches
        )

    width = 1024 if method == "mcc" else 256
    F = nn.Sequential(timm.create_model(RESNET50, True, num_classes=0), nn.Linear(2048, width))
    F.extend([nn.BatchNorm1d(width), nn.ReLU()] if method == "mcc" else [])
    G, D, D_prime = nn.Linear(width, 31), *(Discriminator(width, 1024, 0.5) for _ in range(2))
    everything = nn.ModuleList([F, G, D, D_prime]).to(DEVICE)
    optimizer = torch.optim.SGD(
        everything.parameters(), 1e-3, 0.9, weight_decay=1e-3, nesterov=True
    )
    torch.backends.cudnn.benchmark = True

    for (x_s, y_s), (x_t, _) in zip(forever("amazon"), forever("webcam"), strict=True):
        features = F(torch.cat([x_s, x_t])) if method == "mcc" else torch.cat([F(x_s), F(x_t)])
        z_s, z_t = G(features).chunk(2)
        loss = nn.functional.cross_entropy(z_s, y_s)
        if method == "mcc":
            loss += losses.mcc_loss(z_t)
        else:
            d_s, d_t = D_prime(features.detach()).chunk(2)
            w_s = losses.source_weight(losses.normalised_entropy(z_s, 10), d_s.sigmoid())
            w_t = losses.target_weight(losses.normalised_entropy(z_t), d_t.sigmoid())
            weights = map(losses.rescale_weights, (w_s, w_t))
            loss += losses.domain_loss(*D(reverse_gradient(features)).chunk(2), *weights)
            loss += losses.domain_loss(d_s, d_t)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield


def timm_features(domain: str) -> Tensor:
    """The plain timm loop, in float32."""
    network = timm.create_model(RESNET50, pretrained=True, num_classes=0).eval().to(DEVICE)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.inference_mode():
        batches = loader(domain, transform, batch_size=32)
        return torch.cat([network(x.to(DEVICE)).cpu() for x, _ in batches])


def skada_mcc(
    x_s: Tensor, y_s: Tensor, x_t: Tensor, epochs: int, batch_size: int, lr: float, seed: int
) -> tuple[np.ndarray, int]:
    """skada's MCC on the papers' head. Gives the target's predictions and the steps taken."""
    from skada.deep import MCC

    class Head(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bottleneck = nn.Sequential(
                nn.Linear(x_s.shape[1], 256), nn.BatchNorm1d(256), nn.ReLU()
            )
            self.G = nn.Linear(256, int(y_s.max()) + 1)

        def forward(self, x: Tensor, sample_weight: Any = None) -> Tensor:
            return self.G(self.bottleneck(x))

    torch.manual_seed(seed)
    sgd = {"optimizer__momentum": 0.9, "optimizer__nesterov": True, "optimizer__weight_decay": 1e-3}
    model = MCC(
        Head(),
        "bottleneck",
        reg=1,
        T=2.5,
        batch_size=batch_size,
        max_epochs=epochs,
        lr=lr,
        train_split=None,
        verbose=0,
        device=DEVICE,
        **sgd,
    )
    domain = np.repeat([1, -2], [len(x_s), len(x_t)])
    labels = np.concatenate([y_s.numpy(), np.full(len(x_t), -1)])
    model.fit(torch.cat([x_s, x_t]).numpy(), labels, sample_domain=domain)
    steps = sum(len(epoch["batches"]) for epoch in model.history)
    return model.predict(x_t.numpy(), sample_domain=domain[len(x_s) :]), steps
