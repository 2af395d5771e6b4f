"""CSS selectors as XPath.

A selector becomes one test on each element, read from the right as browsers do. The usual translation, a chain
of steps and unions, takes libxml2 quadratic time on a long page.
"""

import re

import cssselect
from cssselect.xpath import XPathExpr

from rowcall.errors import SettingError

_PSEUDO = re.compile(r"(.*?)(?:::attr\(\s*([\w:-]+)\s*\)|::(text))?", re.DOTALL)


class _FromTheRight(cssselect.GenericTranslator):
    def xpath_descendant_combinator(self, left: XPathExpr, right: XPathExpr) -> XPathExpr:
        return right.add_condition(f"ancestor::{left}")

    def xpath_child_combinator(self, left: XPathExpr, right: XPathExpr) -> XPathExpr:
        return right.add_condition(f"parent::{left}")

    def xpath_direct_adjacent_combinator(self, left: XPathExpr, right: XPathExpr) -> XPathExpr:
        return right.add_condition(f"preceding-sibling::*[1]/self::{left}")

    def xpath_indirect_adjacent_combinator(self, left: XPathExpr, right: XPathExpr) -> XPathExpr:
        return right.add_condition(f"preceding-sibling::{left}[1]")


def to_xpath(selector: str) -> str:
    """It may end in `::attr(NAME)` or `::text`."""
    parts = _PSEUDO.fullmatch(selector.strip())
    assert parts
    elements, attribute, own_text = parts.groups()
    try:
        source = _elements(elements) if elements else "."
    except cssselect.SelectorError as error:
        raise SettingError(f"{selector} is not a valid CSS selector: {error}") from None
    if attribute:
        return f"({source})/@{attribute}"
    return f"({source})/text()" if own_text else source


def _elements(selector: str) -> str:
    if ":scope" in selector:  # a test on an element cannot refer to where the search began
        return cssselect.GenericTranslator().css_to_xpath(selector)
    tests = [
        _FromTheRight().selector_to_xpath(each, "self::", translate_pseudo_elements=True)
        for each in cssselect.parse(selector)
    ]
    return f"descendant-or-self::*[{' or '.join(tests)}]"
