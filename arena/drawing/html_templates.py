"""Render HTML pages from the Jinja2 templates in a package's `web` directory."""

import functools
import unicodedata

import jinja2


@functools.cache
def _get_environment(package: str) -> jinja2.Environment:
    loaders = [jinja2.PackageLoader(name, "web") for name in (package, "arena.drawing")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals["has_wide_characters"] = _has_wide_characters
    return environment


def _has_wide_characters(text: str) -> bool:
    return any(unicodedata.east_asian_width(character) in "WF" for character in text)


def render_template(package: str, template_name: str, **variables: object) -> str:
    """Render a template of `package`, which may extend or include those of `arena.drawing`. Values are escaped."""
    return _get_environment(package).get_template(template_name).render(variables)
