"""Plausible mistakes in lesson 03's exercises."""

WRONG = {
    "most_confused": [
        lambda Y: divmod(int((Y.T @ Y).argmax()), Y.shape[1]),
        lambda Y: divmod(int((Y.T @ Y).tril(-1).argmax()), Y.shape[1]),
        lambda Y: divmod(int((Y @ Y.T).triu(1).argmax()), len(Y)),
        lambda Y: (1, 2),
    ],
    "class_shares": [lambda C: C.diagonal() / C.trace(), lambda C: C.sum(dim=1)],
}
