"""Every option of a run, checked before anything slow is imported."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from dalab.errors import DalabError, unknown

# What is trained: a head on frozen features, an MLP on a table of measurements, a small CNN from
# scratch, or a pretrained backbone.
type Regime = Literal["frozen", "table", "scratch", "pretrained"]


class Options(BaseModel):
    """The options of one run. Those left out take their values from the recipe.

    The values here are the `default` recipe's for frozen features; `recipes.py` has the rest.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    method: str = "auto"
    """auto (ours), source_only, mcc, dann, uan or module:Class; the last five add with +"""
    backbone: str = "auto"
    """auto, cnn, mlp, dinov2-small, dinov2, resnet50 or any timm name"""
    finetune: bool | Literal["auto"] = "auto"
    """train the backbone too; auto freezes a pretrained one and trains a fresh one"""
    recipe: Literal["default", "paper"] = "default"
    """default, or paper for the hyperparameters behind the published figures"""
    threshold: Literal["auto", "none"] | Annotated[float, Field(ge=-1, le=1)] = "none"
    """when to say unknown: auto, none, or a cut from -1 to 1 such as UAN's w0"""
    unknown_share: float | None = Field(None, ge=0, lt=1)
    """reject this share of the target, if you know how much of it is of no source class"""
    seed: int = Field(0, ge=0, lt=2**31)
    """fixes the initial weights, the batches and the augmentation"""

    steps: int = Field(300, ge=1, le=1_000_000)
    """training steps"""
    batch_size: int = Field(128, ge=2, le=16_384)
    """examples from each domain in a step, over all processes"""
    lr: float = Field(0.06, gt=0)
    """the initial learning rate of Nesterov SGD; a pretrained backbone gets a tenth, or less"""
    lr_decay: float = Field(10.0, ge=0)
    """the rate is lr (1 + lr_decay t)^-0.75 as the progress t goes from 0 to 1"""
    weight_decay: float = Field(1e-3, ge=0)
    """L2 penalty on all weights"""
    label_smoothing: float = Field(0.015, ge=0, lt=1)
    """smoothing of the source labels"""
    balanced: bool = True
    """draw every source class equally often"""
    joint_forward: bool = True
    """both domains in one forward pass, so that BatchNorm pools them"""
    augment: Literal["none", "shift", "mirror", "crop"] = "none"
    """for a backbone that trains: none, shift, mirror (shift and flip) or crop (resize and flip)"""
    validation: float = Field(0.0, ge=0, le=0.5)
    """the share of the source held out to measure source accuracy"""
    observations: int = Field(0, ge=0, le=1000)
    """how many times to record target accuracy, for a curve that training never sees"""

    bottleneck: int = Field(256, ge=2, le=8192)
    """the width of the features that G reads"""
    head: Literal["batchnorm", "linear"] = "batchnorm"
    """the bottleneck: batchnorm (with ReLU, as in MCC) or linear (as in UAN)"""
    dropout: float = Field(0.5, ge=0, lt=1)
    """dropout ahead of the bottleneck"""
    hidden_layers: int = Field(0, ge=0, le=16)
    """layers of the mlp backbone; with any, an array is treated as a table of measurements"""
    image_size: int | None = Field(None, ge=8, le=1024)
    """the side of the images that the backbone sees; left out, the backbone's own"""

    temperature: float = Field(2.5, gt=0)
    """MCC's T"""
    mu: float = Field(1.0, ge=0)
    """μ, the weight of the MCC loss"""
    entropy_weighting: bool = True
    """MCC's weights W"""
    category_normalisation: bool = True
    """MCC's row normalisation"""

    lam: float = Field(1.0, ge=0)
    """λ, the strength of adversarial alignment in UAN and DANN"""
    source_weighting: bool = True
    """UAN's w_s in the alignment loss"""
    target_weighting: bool = True
    """UAN's w_t in the alignment loss"""
    weigh_by_entropy: bool = True
    """the entropy term of UAN's weights"""
    weigh_by_similarity: bool = True
    """the d′ term of UAN's weights"""

    device: str = "auto"
    """auto (CUDA, then MPS, then CPU), cpu, mps, cuda or cuda:N"""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """auto takes the fastest that the hardware runs natively"""
    compile: bool | Literal["auto"] = "auto"
    """use torch.compile; auto does when the run is long enough to repay it"""

    @field_validator("threshold", mode="before")
    @classmethod
    def _none_is_a_threshold(cls, value: Any) -> Any:
        return "none" if value in (None, "None") else value

    @field_validator("device", mode="before")
    @classmethod
    def _known_device(cls, value: Any) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(value)):
            raise unknown("device", value, ["auto", "cpu", "cuda", "mps"])
        return str(value)


class Settings(Options):
    """The options with every choice made, and the constants that only a recipe sets."""

    regime: Regime = "frozen"
    discriminator_width: int = 64
    discriminator_dropout: float = 0.5
    d_prime_reads: Literal["features", "predictions"] = "predictions"
    d_prime_noise: float = 0.7

    def as_options(self) -> Options:
        return Options(**self.model_dump(include=set(Options.model_fields)))


def as_type(name: str, value: Any, kind: Any) -> Any:
    """A value that may have come as text, such as "false", as the type that it should have."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise DalabError(f"{name} cannot be {value!r}. {error.errors()[0]['msg']}.") from None


def _words(annotation: Any) -> list[str]:
    """The words that an option accepts, read from its Literal types."""
    if isinstance(annotation, str):
        return [annotation]
    if annotation is bool:
        return ["true", "false"]
    return [word for part in get_args(annotation) for word in _words(part)]


def check_options(given: Mapping[str, Any]) -> Options:
    """Options from a user's words. None means "left out", except as a threshold."""
    for name in given:
        if name not in Options.model_fields:
            raise unknown("option", name, Options.model_fields)
    chosen = {name: v for name, v in given.items() if v is not None or name == "threshold"}
    try:
        return Options(**chosen)
    except ValidationError as error:
        problem = error.errors()[-1]
        name, value = str(problem["loc"][0]), problem["input"]
        field = Options.model_fields[name]
        if problem["type"] == "value_error":
            raise problem["ctx"]["error"] from None
        if problem["type"].endswith(("parsing", "literal_error")) and _words(field.annotation):
            raise unknown(name, value, _words(field.annotation)) from None
        raise DalabError(f"{name} cannot be {value!r}. {problem['msg']}.") from None
