"""Draw the README's figure: MCC at work on the embedded digits, as in lesson 00."""

from pathlib import Path

import matplotlib.pyplot as plt

import dalab

task = dalab.load_task("digits/printed", "digits/mnist")
runs = {"before adapting": dalab.train(task, "source_only"), "with MCC": dalab.train(task, "mcc")}
dalab.plot.answers(runs)
plt.savefig(Path(__file__).parent.parent / "docs" / "figure.png", dpi=180, bbox_inches="tight")
