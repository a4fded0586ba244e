"""Fills in the pages under assets/. Whatever goes into them is escaped."""

from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "assets"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(name: str, **content: Any) -> str:
    return _TEMPLATES.get_template(name).render(content)
