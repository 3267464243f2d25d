"""HTML from templates that escape every value."""

from functools import cache

lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from wilks.report.grid import escape_control_characters


def render_template(template: str, /, **values: object) -> str:
    return _get_environment().get_template(template).render(values)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("wilks.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = escape_control_characters
    return environment
