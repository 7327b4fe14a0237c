"""Sliders, as far as they can be tested without a browser."""

import matplotlib.pyplot as plt
import pytest

from dalab import lesson
from dalab.course import frames


def test_every_frame_is_drawn_at_once_and_afresh(monkeypatch):
    shown, drawn = [], []
    monkeypatch.setattr(frames, "display", lambda bundle, **_: shown.append(bundle))

    def draw(T):
        drawn.append(T)
        plt.plot([0, len(drawn)])

    for _ in range(2):
        lesson.slider(draw, "T", [1, 2, 3], start=2, alt='A "line" <b>')
    assert drawn == [1, 2, 3, 1, 2, 3]
    assert shown[0]["image/png"] != shown[1]["image/png"]
    assert "<b>" not in shown[0]["text/html"]
    assert not plt.get_fignums()


def test_an_error_in_any_frame_is_raised():
    with pytest.raises(ZeroDivisionError):
        lesson.animation(lambda T: plt.plot([1 / T]), "T", [1, 0, -1], alt="A point")
