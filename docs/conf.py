"""Sphinx's settings. `make site` builds with them."""

project = html_title = "dalab"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.viewcode"]
html_theme = "furo"
html_show_copyright = False
html_static_path = html_css_files = ["site.css"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # the notebooks are committed with their outputs
default_role = "code"
autodoc_member_order = "bysource"
