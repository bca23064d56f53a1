"""Build HTML in which every string is text, unless `tag` made it."""

from collections.abc import Iterable
from html import escape


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """Children may be nested in lists and generators. `class_` and `aria_label` are respelt."""
    opening = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
    )
    closing = "" if name in ("meta", "link") else f"</{name}>"
    return Markup(f"<{name}{opening}>{_html(children)}{closing}")


def table(header: Iterable[object], rows: Iterable[Iterable[object]], class_: str = "") -> Markup:
    head = tag("thead", tag("tr", (tag("th", cell) for cell in header)))
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body), class_=f"card scroll {class_}")


def _html(content: object) -> str:
    if content is None or isinstance(content, Markup):
        return content or ""
    if isinstance(content, Iterable) and not isinstance(content, str):
        return "".join(map(_html, content))
    # A file name may hold bytes that are no Unicode.
    return escape(str(content)).encode(errors="replace").decode()
