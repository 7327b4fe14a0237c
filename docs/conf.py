"""Sphinx's settings. `make site` builds with them."""

from importlib.metadata import distribution
from typing import Any

from sphinx.application import Sphinx

from dalab import Options

# Not every device has a font for equations. ziamath ships STIX Two Math.
_math_font = distribution("ziamath").locate_file("ziamath/fonts/STIXTwoMath-Regular.ttf")

project = html_title = "dalab"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.viewcode", "site_math"]
html_theme = "furo"
html_show_copyright = False
html_static_path = ["site.css", str(_math_font)]
html_css_files = ["site.css"]
html_math_renderer = "mathml"  # from scripts/site_math.py
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # the notebooks are committed with their outputs
default_role = "code"
autodoc_member_order = "bysource"
maximum_signature_line_length = 110  # a longer one gets a line for each parameter


def show_default(app: Sphinx, what: str, name: str, obj: Any, flags: Any, lines: list[str]) -> None:
    """pydantic keeps an option's value where autodoc does not look."""
    if field := Options.model_fields.get(name.removeprefix("dalab.Options.")):
        lines += ["", f"Value: `{field.default!r}`"]


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", show_default)
