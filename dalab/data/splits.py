"""The standard class splits, and what to call the relation between two label sets."""

from collections.abc import Collection

from dalab.errors import DalabError, unknown

SETTINGS = ("closed", "partial", "open", "universal", "open-partial")
OFFICE31_SHARED = (
    *("back_pack", "bike", "calculator", "headphones", "keyboard"),
    *("laptop_computer", "monitor", "mouse", "mug", "projector"),
)


def check_setting(setting: str) -> str:
    if setting not in SETTINGS:
        raise unknown("setting", setting, SETTINGS)
    return "universal" if setting == "open-partial" else setting


def commonness(source_classes: Collection[str], target_classes: Collection[str]) -> float:
    """ξ = |Cs ∩ Ct| / |Cs ∪ Ct|."""
    Cs, Ct = set(source_classes), set(target_classes)
    return len(Cs & Ct) / len(Cs | Ct)


def setting_of(source_classes: Collection[str], target_classes: Collection[str]) -> str:
    """Closed, partial, open or universal, by which side has private classes."""
    Cs, Ct = set(source_classes), set(target_classes)
    if Ct <= Cs:
        return "closed" if Cs == Ct else "partial"
    return "open" if Cs < Ct else "universal"


def standard_split(classes: list[str], setting: str) -> tuple[list[str], list[str]]:
    """The source's and the target's classes, from all of a dataset's in alphabetical order."""
    K = len(classes)
    if setting == "closed":
        return classes, classes
    if K == 31 and set(OFFICE31_SHARED) <= set(classes):
        shared = list(OFFICE31_SHARED)
        rest = [name for name in classes if name not in shared]
        source = {"partial": classes, "open": shared, "universal": shared + rest[:10]}[setting]
        return source, shared if setting == "partial" else shared + rest[10:]
    if K < 3:
        raise DalabError(f"A {setting} split needs at least 3 classes, and there are {K}.")
    if K == 65 and classes[0].lower().startswith("alarm"):  # Office-Home
        in_partial, in_open, shared_end, source_end = 25, 25, 10, 15
    else:  # the digits' proportions
        in_partial, in_open, shared_end, source_end = (round(K * p) for p in (0.5, 0.6, 0.4, 0.7))
    return {
        "partial": (classes, classes[:in_partial]),
        "open": (classes[:in_open], classes),
        "universal": (classes[:source_end], classes[:shared_end] + classes[source_end:]),
    }[setting]
