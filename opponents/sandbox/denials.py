"""Explaining a confined player's failure, from the text of its error."""

import re

_DISK_ERROR = re.compile(r"File too large|File size limit exceeded|No space left on device")
_NETWORK_ERROR = re.compile(r"gaierror|name resolution|Name or service|URLError|Connect\w*Error|[Ss]ocket|\.connect\(")
_PATH_ERROR = re.compile(r"Permission denied: ['\"]")
_ACCESS_ERROR = re.compile(r"(?i)permission denied|EACCES|unable to open database file|readonly database")
_MISSING_FILE_ERROR = re.compile(r"FileNotFoundError|No such file or directory|ModuleNotFoundError")
_PROCESS_ERROR = re.compile(r"Operation not permitted")
_ENVIRONMENT_ERROR = re.compile(r"(?s)environ\b.*KeyError")

NETWORK_EXPLANATION = "the sandbox denies the network (--allow-network)"
FILE_EXPLANATION = (
    "the sandbox lets it write only its own copy and $TMPDIR, and read other files only with --allow-read"
)


def explain_disk_limit(disk_mb: int) -> str:
    return f"the sandbox lets it write {disk_mb:,} MB (--disk-mb)"


def explain_denial(error_text: str, disk_mb: int, *, was_network_denied: bool, is_program: bool) -> str:
    """Return the restriction that probably caused an error, or an empty string.

    Args:
        error_text: The cause and the traceback, or the end of a program's output.
        disk_mb: The value of `--disk-mb`.
        was_network_denied: Whether the player has been denied a socket.
        is_program: Whether it is an external program, whose messages have no known form.
    """
    if _DISK_ERROR.search(error_text):
        return explain_disk_limit(disk_mb)
    if _PATH_ERROR.search(error_text):
        return FILE_EXPLANATION
    is_access_error = _ACCESS_ERROR.search(error_text) is not None
    is_network_error = _NETWORK_ERROR.search(error_text) is not None
    if (was_network_denied and (is_access_error or is_network_error or is_program)) or (
        is_access_error and is_network_error
    ):
        return NETWORK_EXPLANATION
    if is_access_error:
        return FILE_EXPLANATION
    if _MISSING_FILE_ERROR.search(error_text):
        return "in the sandbox it has only its own files, installed software and the paths of --allow-read"
    if _PROCESS_ERROR.search(error_text):
        return "the sandbox denies access to other processes, and changes of a file's owner"
    return "the sandbox hides environment variables" if _ENVIRONMENT_ERROR.search(error_text) else ""
