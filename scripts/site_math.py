"""A Sphinx extension that turns TeX into MathML at build time. Browsers draw that unaided."""

import re

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator


def as_mathml(tex: str, display: str) -> str:
    # The converter knows none of these three.
    tex = tex.replace("{aligned}", "{align*}")
    tex = re.sub(r"\\arg(?![a-z])", r"\\operatorname{arg}", tex)
    tex = re.sub(r"\\tag\{(.*?)\}", r"\\qquad\\text{(\1)}", tex)
    mathml = convert(tex, display=display).replace("<mi>&#x02032;", '<mi class="prime">&#x02032;')
    mathml = mathml.replace("<mover>", '<mover accent="true">')  # or a bar shrinks to a dot
    mathml = mathml.replace("<mo>&#x0005E;", '<mo stretchy="false">&#x002C6;')  # a hat, not a caret
    # Space as TeX does: a little around a name such as log, and none around a bar or a sign.
    mathml = re.sub(
        r"<m[io]>([a-z]{2,})</m[io]>", r'<mo lspace=".17em" rspace=".17em">\1</mo>', mathml
    )
    mathml = mathml.replace("<mo>&#x02016;", '<mo stretchy="false">&#x02016;')
    mathml = re.sub(r"(&#x000(?:28|3D);</mo><mo)(>&#x02212;)", r'\1 form="prefix"\2', mathml)
    return re.sub(r"<mo([^>]*>&#x0(007C|2016|002F);)", r'<mo lspace="0" rspace="0"\1', mathml)


def write_equation(writer: HTML5Translator, node: nodes.Element) -> None:
    is_block = isinstance(node, nodes.math_block)
    mathml = as_mathml(node.astext(), "block" if is_block else "inline")
    if left_over := re.search(r"\\[a-zA-Z]+|<mi>&</mi>", mathml):
        logging.getLogger(__name__).warning(f"Unknown TeX: {left_over[0]}", location=node)
    writer.body.append(f'<div class="equation">{mathml}</div>' if is_block else mathml)
    raise nodes.SkipNode


def keep_tex_out_of_search(app: Sphinx, page: nodes.document) -> None:
    for node in [*page.findall(nodes.math), *page.findall(nodes.math_block)]:
        node["classes"].append("no-search")
        if isinstance(node.parent, nodes.title):  # search results list the headings as plain text
            logging.getLogger(__name__).warning("TeX in a heading: use Unicode.", location=node)


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_equation, None), (write_equation, None))
    app.connect("doctree-read", keep_tex_out_of_search)
