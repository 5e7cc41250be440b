"""Passing a player's parameters to its class or function, as a `functools.partial`."""

import copy
import functools
import inspect
from annotationlib import Format
from typing import Any

from arena.errors import ArenaError
from arena.opponents.parameters import Parameters, check_parameter_names, parse_keyword_arguments

_KEYWORD_KINDS = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_POSITIONAL_KINDS = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class _InstanceFactory(functools.partial[Any]):
    """A partial of a class that gives each instance its own lists and tables, so that no game affects another."""

    parameter_names: tuple[str, ...] = ()

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        copies = {name: copy.deepcopy(self.keywords[name]) for name in self.parameter_names}
        return super().__call__(*arguments, **copies | keywords)


def bind_parameters(definition: Any, parameters: Parameters) -> Any:
    """Return a class or a function with `parameters` as its keyword arguments. `check_partial` validates them.

    Raises:
        ArenaError: If there are parameters, and `definition` is not a class, a function or a checkpoint that searches.
    """
    if not parameters:
        return definition
    keywords = parse_keyword_arguments(parameters)
    target = unwrap_partial(definition)
    if hasattr(target, "create_player") and hasattr(target, "with_parameters"):  # A checkpoint.
        return target.with_parameters(keywords)
    if inspect.isclass(target):
        factory = _InstanceFactory(definition, **keywords)
        factory.parameter_names = tuple(keywords)
        return factory
    if not inspect.isroutine(inspect.unwrap(target)):
        kind = "a checkpoint" if hasattr(target, "create_player") else f"an instance of {type(target).__name__}"
        raise ArenaError(f"it is {kind}, and takes no parameters: only a class or a function does")
    return functools.partial(definition, **keywords)


def list_partial_chain(definition: Any) -> list[Any]:
    """Return `definition`, followed by what each nested partial wraps."""
    is_partial = isinstance(definition, functools.partial)
    return [definition, *(list_partial_chain(definition.func) if is_partial else [])]


def unwrap_partial(definition: Any) -> Any:
    """Return the class or function of a partial. Any other `definition` is returned unchanged."""
    return list_partial_chain(definition)[-1]


def check_partial(definition: Any) -> None:
    """Raise ArenaError if `definition` is a partial whose keyword arguments do not suit its class or function."""
    if not isinstance(definition, functools.partial) or not definition.keywords:
        return
    target = unwrap_partial(definition)
    if hasattr(target, "find_loop"):
        raise ArenaError(
            "a compiled player takes no parameters, since its constants are part of its machine code: "
            "remove @arena.compiled to pass them"
        )
    signature = inspect.signature(functools.partial(definition.func, *definition.args), annotation_format=Format.STRING)
    accepted = list(signature.parameters.values())
    view_arguments = [] if inspect.isclass(target) else [None]
    if view_arguments and accepted and accepted[0].kind in _POSITIONAL_KINDS:
        del accepted[0]
    if all(parameter.kind is not inspect.Parameter.VAR_KEYWORD for parameter in accepted):
        valid_names = [parameter.name for parameter in accepted if parameter.kind in _KEYWORD_KINDS]
        check_parameter_names(getattr(target, "__name__", "it"), definition.keywords, valid_names)
    try:
        signature.bind(*view_arguments, **definition.keywords)
    except TypeError as error:
        raise ArenaError(f"its parameters are invalid: {error}") from None
