"""Draw the README's figure from the embedded digits."""

from pathlib import Path

import dalab

task = dalab.load_task("digits/printed", "digits/mnist", setting="universal")
before, after = (dalab.train(task, method) for method in ("source_only", "mcc+uan"))


def two_of_each(side: str) -> list[int]:
    return list(
        before.outputs.query("side == @side").groupby("label").sample(2, random_state=0).index
    )


written = two_of_each("target")
strips = {
    "Labelled source: printed digits, 0 to 6": two_of_each("source"),
    f"Target, with new digits. Source-only: {before.metrics['accuracy']:.0%} right": written,
    f"The same images after mcc+uan: {after.metrics['accuracy']:.0%} right": written,
}
panels = dalab.plot.images(before, strips, most=14).figure.axes
for run, ax in zip((before, after), panels[1:], strict=True):
    rows = run.outputs.loc[written]
    right = (rows["prediction"] == rows["label"]) | (
        rows["rejected"] & (rows["group"] == "target-private")
    )
    ax.set_xticklabels(rows["prediction"] + right.map({True: " ✓", False: " ✗"}), size=9)
    for label, is_right in zip(ax.get_xticklabels(), right, strict=True):
        label.set_color(dalab.plot.COLOURS["shared" if is_right else "target-private"])
panels[0].figure.savefig(Path(__file__).parent.parent / "docs" / "figure.png")
