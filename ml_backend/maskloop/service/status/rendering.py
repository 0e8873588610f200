"""A status as a web page and as plain text, from the templates beside this file."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from maskloop.service.results.survey import amount, span
from maskloop.service.status.advice import advise
from maskloop.service.status.page import ProjectPage
from maskloop.service.status.report import Status


def as_html(status: Status, projects: Sequence[ProjectPage]) -> str:
    return _templates().get_template("status.html").render(status=status, projects=projects)


def as_text(status: Status) -> str:
    return _templates().get_template("status.txt").render(status=status, advise=advise).rstrip()


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("maskloop.service.status"),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"ago": _ago, "amount": amount, "span": span}
    return templates


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length_s in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length_s:
            return f"{seconds // length_s:.0f} {unit} ago"
    return f"{max(seconds, 0):.0f} s ago"
