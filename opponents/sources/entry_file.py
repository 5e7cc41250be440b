"""Finding the file that defines the player in a directory, by static analysis."""

import ast
import re
from pathlib import Path

from arena.errors import ArenaError
from arena.user_code.static_dependencies import find_imported_files, is_python_file, list_directory, parse_ast_nodes

COMMAND_FILE = "command.txt"
_QUOTED_OR_COMMENT = re.compile(r"""(?P<quoted>\\.|'[^']*'|"(?:\\.|[^"\\])*")|(?<!\S)#.*""")
_AUXILIARY_DIRECTORIES = ("test", "tests", "examples", "docs", "old", "backup")


def has_player(path: Path) -> bool:
    """Return whether a file defines or imports `act`, or has a public class that defines or may inherit it."""
    nodes = parse_ast_nodes(path)
    if not nodes or not isinstance(nodes[0], ast.Module):
        return False
    return any(_provides_player(statement, path) for statement in nodes[0].body)


def _provides_player(statement: ast.stmt, path: Path) -> bool:
    if isinstance(statement, ast.ClassDef):
        is_public = not statement.name.startswith("_")
        return is_public and (_has_act_member(statement) or _may_inherit_act(statement, path))
    if isinstance(statement, ast.FunctionDef):
        return _defines_act(statement)
    return any(map(_defines_act, ast.walk(statement)))


def has_concrete_player(path: Path) -> bool:
    """Return whether a file has a player whose `act` is not abstract. A file with a syntax error is judged as text."""
    if not (nodes := parse_ast_nodes(path)):
        return b"def act(" in path.read_bytes()
    definitions = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == "act"]
    return has_player(path) and not (definitions and all(map(_is_abstract, definitions)))


def _is_abstract(function: ast.FunctionDef) -> bool:
    if any(ast.unparse(decorator).endswith("abstractmethod") for decorator in function.decorator_list):
        return True
    statements = function.body[1:] if ast.get_docstring(function) else function.body
    stub_pattern = r"pass|\.\.\.|(raise|return) NotImplemented.*"
    return all(re.fullmatch(stub_pattern, ast.unparse(statement)) for statement in statements)


def _defines_act(node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef):  # A network's `act` is often a layer, or takes more than a view.
        return node.name == "act" and 1 <= len(node.args.args) - len(node.args.defaults) <= 2
    if isinstance(node, ast.alias):
        return (node.asname or node.name) == "act"
    targets = node.targets if isinstance(node, ast.Assign) else ()
    return any(isinstance(target, ast.Name) and target.id == "act" for target in targets)


def _has_act_member(class_node: ast.ClassDef) -> bool:
    return any(map(_defines_act, class_node.body))


def _may_inherit_act(class_node: ast.ClassDef, path: Path) -> bool:
    base_names = {
        base.attr if isinstance(base, ast.Attribute) else getattr(base, "id", "") for base in class_node.bases
    }
    return any(
        isinstance(node, ast.ClassDef) and node.name in base_names and _has_act_member(node)
        for imported_path in find_imported_files(path, [path.parent])
        for node in parse_ast_nodes(imported_path)
    )


def skip_wrapper_directories(directory: Path) -> Path:
    """Descend from `directory` for as long as its only visible entry is another directory."""
    entries = [
        path for path in directory.iterdir() if path.name[0] != "." and path.name not in ("__MACOSX", "__pycache__")
    ]
    is_wrapper = len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink()
    return skip_wrapper_directories(entries[0]) if is_wrapper else directory


def read_command_file(directory: Path) -> str | None:
    """Return the command in a directory's `command.txt`, in any letter case, or None if there is no such file.

    As in a shell, an unquoted `#` at the start of a word begins a comment, and a final backslash continues a line.

    Raises:
        ArenaError: If the file has no command, or is not UTF-8.
    """
    path = max((path for path in directory.glob(COMMAND_FILE, case_sensitive=False) if path.is_file()), default=None)
    if path is None:
        return None
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ArenaError(f"{directory.name}/{path.name} is not UTF-8 text: save it as UTF-8") from None
    command = _QUOTED_OR_COMMENT.sub(lambda match: match["quoted"] or "", text).replace("\\\n", " ").strip()
    if not command:
        state = "has only comments" if text.strip() else "is empty"
        raise ArenaError(f"{directory.name}/{path.name} {state}: it should contain a command, such as ./bot")
    return command


def find_player_file(directory: Path, *, has_attribute: bool = False) -> Path | None:
    """Return the Python file of the player in `directory`, or None if there is no candidate.

    If no file appears to define a player, return the likeliest one, so that loading it reports the error.

    Args:
        directory: The submission's directory.
        has_attribute: Whether the user named the player's attribute, which then need not be `act`.

    Raises:
        ArenaError: If several files are equally good candidates.
    """
    python_files = [path for path in list_directory(directory) if is_python_file(path) and path.is_file()]
    preferred_names = ("player.py", f"{directory.name.lower()}.py", "main.py", "__init__.py")
    preferred_files = sorted(
        (path for path in python_files if path.parent == directory and path.name.lower() in preferred_names),
        key=lambda path: preferred_names.index(path.name.lower()),
    )
    if preferred_files:
        first_choice = preferred_files[0]
        if has_attribute or first_choice.name.lower() == "player.py" or has_player(first_choice):
            return first_choice
    candidates = _narrow_candidates(list(filter(has_player, python_files)), directory, preferred_names)
    if len(candidates) > 1:
        names = ", ".join(path.relative_to(directory).as_posix() for path in candidates[:6])
        raise ArenaError(f"the directory {directory.name} has several players: {names}; call one of them player.py")
    fallbacks = [path for path in python_files if path.name.lower() == "player.py" or len(python_files) == 1]
    return next(iter([*candidates, *preferred_files, *fallbacks]), None)


def _narrow_candidates(paths: list[Path], directory: Path, preferred_names: tuple[str, ...]) -> list[Path]:
    """Apply each preference in turn, skipping any that would leave no candidate."""
    paths = [path for path in paths if not _is_auxiliary(path.relative_to(directory))] or paths
    dependencies = {
        imported_path
        for path in paths
        for imported_path in find_imported_files(path, [path.parent, directory])
        if imported_path != path
    }
    paths = [path for path in paths if path not in dependencies] or paths
    for name in preferred_names:
        paths = [path for path in paths if path.name.lower() == name] or paths
    min_depth = min((len(path.parts) for path in paths), default=0)
    return [path for path in paths if len(path.parts) == min_depth]


def _is_auxiliary(path: Path) -> bool:
    is_in_auxiliary_directory = any(part.lower() in _AUXILIARY_DIRECTORIES for part in path.parts[:-1])
    return is_in_auxiliary_directory or path.name.startswith(("test_", "_"))
