"""Plausible mistakes in lesson 03's exercises."""


def most_confused(Y):
    """Searches the diagonal too."""
    return divmod(int((Y.T @ Y).argmax()), Y.shape[1])


def class_shares(C):
    """Reads the diagonal as counts."""
    return C.diagonal() / C.trace()
