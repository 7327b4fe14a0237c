"""Plausible mistakes in lesson 01's exercises."""


def by_size(C_s, C_t):
    if len(C_s) == len(C_t):
        return "closed"
    return "partial" if len(C_s) > len(C_t) else "open"


WRONG = {
    "importance_weights": [
        lambda d, n_s, n_t: (1 - d) / d,
        lambda d, n_s, n_t: d / (1 - d) * n_t / n_s,
        lambda d, n_s, n_t: (1 - d) / d * n_t / n_s,
    ],
    "name_setting": [
        by_size,
        lambda C_s, C_t: by_size(C_t, C_s),
        lambda C_s, C_t: "partial" if C_t <= C_s else "open",
        lambda C_s, C_t: "open-partial" if C_t - C_s else by_size(C_s, C_t),
    ],
    "predict_among": [
        lambda logits, present: logits[:, present].argmax(dim=1),
        lambda logits, present: (logits * present).argmax(dim=1),
    ],
}
