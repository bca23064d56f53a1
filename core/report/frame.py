"""What every page has around its content. A page needs no other file, no script and no network."""

from collections.abc import Sequence
from pathlib import Path

from motet.core.report.markup import Markup, tag

POLICY = "default-src 'none'; style-src 'unsafe-inline'; media-src data:; img-src data:"


def document(title: str, *sections: Markup | list[Markup] | None) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{title} · Motet"),
        tag("style", Markup(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))),
    )
    body = tag("body", tag("h1", title, tag("small", "Motet report")), *sections)
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def section(title: str, legend: Markup | None, content: list[Markup]) -> Markup | None:
    return tag("section", tag("header", tag("h2", title), legend), content) if content else None


def key(names: Sequence[str], note: str | None = None) -> Markup:
    entries = (tag("span", tag("i", class_=f"swatch {name}"), name) for name in names)
    return tag("div", tag("span", note) if note else None, entries, class_="key")
