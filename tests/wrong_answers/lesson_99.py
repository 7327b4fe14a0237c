"""Plausible mistakes in the exercises of tests/fixtures/99_sample.ipynb."""

WRONG = {
    "soften": [
        lambda Z, T: Z.softmax(dim=1) / T,
        lambda Z, T: (Z / T).softmax(dim=0),
        lambda Z, T: (Z * T).softmax(dim=1),
    ],
    "count_confident": [
        lambda Y, least: int((Y[:, 0] >= least).sum()),
        lambda Y, least: int((Y.amax(dim=1) > least).sum()),
    ],
}
