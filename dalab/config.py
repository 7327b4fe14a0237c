"""Every option of a run, checked before anything slow is imported."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from dalab.errors import DalabError, unknown

METHODS = ("source_only", "mcc", "dann", "uan")
MAX_STEPS = 1_000_000


def method_terms(method: str) -> list[str]:
    """ "dann+mcc" is the terms dann and mcc."""
    terms = [term.strip().lower() for term in method.split("+")]
    for term in terms:
        if term not in METHODS:
            raise unknown("method", term, METHODS)
    if len(set(terms)) < len(terms):
        raise DalabError(f"The method {method!r} names a term twice.")
    return terms


class Options(BaseModel):
    """The options of one run. Those left out take their values from the recipe.

    The values here are the `default` recipe's for frozen features; `recipes.py` has the rest.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    method: str = "mcc"
    """source_only, mcc, dann or uan; terms add with +, as in mcc+uan"""
    backbone: str = "auto"
    """auto, cnn, mlp, resnet50, dinov2 or any timm name"""
    finetune: bool | Literal["auto"] = "auto"
    """train the backbone too; auto freezes a pretrained one and trains a fresh one"""
    recipe: Literal["default", "paper"] = "default"
    """default, or paper for the hyperparameters behind the published figures"""
    threshold: Literal["auto", "none"] | Annotated[float, Field(ge=-1, le=1)] = "none"
    """when to say unknown: auto, none, or UAN's w0 from -1 to 1; auto for methods with uan"""
    least_strays: float = Field(0.0, ge=0, le=1)
    """for threshold auto: reject nothing unless more than this share is like no class"""
    seed: int = Field(0, ge=0, lt=2**31)
    """fixes the initial weights, the batches and the augmentation"""

    steps: int = Field(300, ge=1, le=MAX_STEPS)
    """training steps"""
    batch_size: int = Field(128, ge=2, le=16_384)
    """examples from each domain in a step, over all processes"""
    lr: float = Field(0.05, gt=0)
    """the initial learning rate of Nesterov SGD; a pretrained backbone gets a tenth"""
    lr_decay: float = Field(10.0, ge=0)
    """the rate is lr (1 + lr_decay t)^-0.75 as the progress t goes from 0 to 1"""
    weight_decay: float = Field(1e-3, ge=0)
    """L2 penalty on all weights"""
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    """smoothing of the source labels"""
    balanced: bool = True
    """draw every source class equally often"""
    joint_forward: bool = True
    """both domains in one forward pass, so that BatchNorm pools them"""
    augment: Literal["none", "shift", "crop"] = "none"
    """for images in training: none, shift (a few pixels) or crop (resized crops and flips)"""
    validation: float = Field(0.0, ge=0, le=0.5)
    """the share of the source held out to measure source accuracy"""
    observations: int = Field(0, ge=0, le=1000)
    """how many times to record target accuracy, for a curve that training never sees"""

    bottleneck: int = Field(256, ge=2, le=8192)
    """the width of the features that G and the discriminators read"""
    head: Literal["cosine", "batchnorm", "linear"] = "cosine"
    """the bottleneck and G: cosine, batchnorm (with ReLU, as in MCC) or linear (as in UAN)"""
    dropout: float = Field(0.5, ge=0, lt=1)
    """dropout ahead of the bottleneck"""
    hidden_layers: int = Field(0, ge=0, le=16)
    """layers of the mlp backbone ahead of the bottleneck"""
    image_size: int | None = Field(None, ge=8, le=1024)
    """the side of the images that the backbone sees; left out, the backbone's own"""

    prepare: Literal["sphere", "standardise", "none"] = "sphere"
    """for feature vectors: sphere (centred, reduced, of unit length), standardise or none"""
    square_root: bool = True
    """sphere: take the signed square root of each feature"""
    centre_domains: bool = True
    """sphere: give the target a centre of its own"""
    whiten: bool = True
    """shrink directions that vary within a class: in sphere, or else for threshold auto only"""

    temperature: float = Field(1.0, gt=0)
    """MCC's T"""
    mu: float = Field(3.0, ge=0)
    """μ, the weight of the MCC loss"""
    warm_up: float = Field(0.2, ge=0, lt=1)
    """the share of training before μ starts to rise; 0 keeps μ constant, as in the paper"""
    agreement: float = Field(2.0, ge=0)
    """with mcc, on feature vectors: the weight of a term that makes target neighbours agree"""
    drop_absent: bool = True
    """stop predicting source classes that the target seems to lack; on by default with mcc only"""
    absent_gate: float = Field(0.2, ge=0, le=1)
    """the share of the classes that must seem absent before any is dropped"""
    mcc_on_shared: bool = True
    """in mcc+uan: weigh each example in MCC by UAN's w_t"""
    entropy_weighting: bool = True
    """MCC's weights W"""
    category_normalisation: bool = True
    """MCC's row normalisation"""

    lam: float = Field(0.1, ge=0)
    """λ, the strength of adversarial alignment in UAN and DANN"""
    lam_ramp: float = Field(1.0, gt=0, le=1)
    """the share of training over which the gradient reversal reaches full strength"""
    discriminator_width: int = Field(64, ge=1, le=8192)
    """the width of the two hidden layers of D and D′"""
    discriminator_dropout: float = Field(0.0, ge=0, lt=1)
    """dropout in D and D′"""
    source_weighting: bool = True
    """UAN's w_s in the alignment loss"""
    target_weighting: bool = True
    """UAN's w_t in the alignment loss"""
    weigh_by_entropy: bool = True
    """the entropy term of UAN's weights"""
    weigh_by_similarity: bool = True
    """the d′ term of UAN's weights"""
    source_temperature: float = Field(10.0, gt=0)
    """the temperature of the entropy in w_s"""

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


def _words(annotation: Any) -> list[str]:
    """The words that an option accepts, read from its Literal types."""
    if isinstance(annotation, str):
        return [annotation]
    if annotation is bool:
        return ["true", "false"]
    return [word for part in get_args(annotation) for word in _words(part)]


def check_options(given: Mapping[str, Any], *, own_method: bool = False) -> Options:
    """Options from a user's words. None means "left out", except as a threshold."""
    for name in given:
        if name not in Options.model_fields:
            raise unknown("option", name, Options.model_fields)
    chosen = {name: v for name, v in given.items() if v is not None or name == "threshold"}
    try:
        options = Options(**chosen)
    except ValidationError as error:
        problem = error.errors()[-1]
        name, value = str(problem["loc"][0]), problem["input"]
        field = Options.model_fields[name]
        if problem["type"] == "value_error":
            raise problem["ctx"]["error"] from None
        if problem["type"].endswith(("parsing", "literal_error")) and _words(field.annotation):
            raise unknown(name, value, _words(field.annotation)) from None
        raise DalabError(f"{name} cannot be {value!r}. {problem['msg']}.") from None
    terms = [] if own_method else method_terms(options.method)
    if options.recipe == "paper" and len(terms) != 1:
        raise DalabError(
            f"No paper gives a recipe for {options.method}. Use the default recipe, or one of "
            f"{', '.join(METHODS)} alone."
        )
    return options.model_copy(update={"method": "+".join(terms)}) if terms else options
