"""Two moons, and the same two moons turned: a domain gap small enough to draw."""

import numpy as np


def moons(degrees: float = 0, n: int = 400, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Points (n, 2), rotated about their centre, and their classes (n,)."""
    from sklearn.datasets import make_moons

    points, classes = make_moons(n, noise=0.08, random_state=seed)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return ((points - [0.5, 0.25]) @ [[cos, sin], [-sin, cos]]).astype(np.float32), classes


DOMAINS = {"upright": moons, "rotated": lambda: moons(degrees=30, seed=1)}
