"""Plausible mistakes in lesson 01's exercises."""


def name_setting(C_s, C_t):
    """Compares the sizes of the sets."""
    if len(C_s) == len(C_t):
        return "closed" if C_s == C_t else "open-partial"
    return "partial" if len(C_s) > len(C_t) else "open"


def predict_among(logits, present):
    """Sets the absent classes' logits to 0."""
    return (logits * present).argmax(dim=1)
