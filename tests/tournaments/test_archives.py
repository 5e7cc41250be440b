"""Archives as macOS, Windows and tar write them."""

import io
import stat
import tarfile
import unicodedata
import zipfile
from pathlib import Path

import pytest

from arena import ArenaError
from arena.tournaments.registration.archives import extract_archive, strip_archive_suffix

DECOMPOSED_NAME = unicodedata.normalize("NFD", "é.txt")


def write_tar(name, files, links=(), mode="w"):
    with tarfile.open(name, mode, pax_headers={"comment": "a global header"}) as archive:
        for link_name, link_type, target in links:
            info = tarfile.TarInfo(link_name)
            info.type = link_type
            info.linkname = target
            archive.addfile(info)
        for file_name, text in files.items():
            info = tarfile.TarInfo(file_name)
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    return name


def read_extracted(name):
    directory = extract_archive(Path(name), Path.cwd())
    paths = list(directory.rglob("*"))
    assert not any(path.is_symlink() for path in paths)
    return {path.relative_to(directory).as_posix(): path.read_text("utf-8") for path in paths if path.is_file()}


@pytest.mark.parametrize("raw_name", ["é.txt".encode(), DECOMPOSED_NAME.encode(), "é.txt".encode("cp437")])
def test_extract_zip_without_utf8_flag_decodes_name(raw_name):
    placeholder = "x" * len(raw_name)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr(placeholder, "4")
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(placeholder.encode(), raw_name))
    assert read_extracted("a.zip") == {"é.txt": "4"}


def test_extract_with_decomposed_name_in_code_keeps_name():
    files = {DECOMPOSED_NAME: "4", "player.py": f"open('{DECOMPOSED_NAME}')"}
    assert read_extracted(write_tar("a.tar", files)) == files


@pytest.mark.parametrize(("name", "mode"), [("a.tar.bz2", "w:bz2"), ("a.TXZ", "w:xz"), ("a.tar.xz", "w:xz")])
def test_extract_macos_tar_omits_metadata(name, mode):
    write_tar(name, {"./._ada": "", "./ada/._p.py": "", "./ada/p.py": "1", "__MACOSX/ada/p.py": ""}, mode=mode)
    assert strip_archive_suffix(Path(name)) == "a"
    assert read_extracted(name) == {"ada/p.py": "1"}


def test_extract_tar_with_internal_links_copies_targets():
    links = [
        ("./hard", tarfile.LNKTYPE, "./runs/1/w"),
        ("runs/latest", tarfile.SYMTYPE, "1"),
        ("src/best", tarfile.SYMTYPE, "../runs/latest/w"),
        ("runs/1/up", tarfile.SYMTYPE, "../.."),
        ("dangling", tarfile.SYMTYPE, "missing"),
        ("ping", tarfile.SYMTYPE, "pong"),
        ("pong", tarfile.SYMTYPE, "ping"),
    ]
    expected = dict.fromkeys(["hard", "runs/1/w", "runs/latest/w", "src/best"], "7")
    assert read_extracted(write_tar("a.tgz", {"./runs/1/w": "7"}, links, "w:gz")) == expected


def test_extract_zip_with_internal_link_copies_target():
    link = zipfile.ZipInfo("ada/best")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr(link, "w")
        archive.writestr("ada/w", "7")
    assert read_extracted("a.zip") == {"ada/best": "7", "ada/w": "7"}


@pytest.mark.parametrize("link_type", [tarfile.SYMTYPE, tarfile.LNKTYPE])
@pytest.mark.parametrize("target", ["../../outside", "{directory}/outside"])
def test_extract_with_external_link_raises(tmp_path, link_type, target):
    with pytest.raises(ArenaError, match="reaches outside its directory: 'ada/w' is a link"):
        read_extracted(write_tar("a.tar", {}, [("ada/w", link_type, target.format(directory=tmp_path))]))


def test_extract_counts_links_toward_size_limit(monkeypatch):
    monkeypatch.setattr("arena.tournaments.registration.archives.MAX_BYTES", 15)
    with pytest.raises(ArenaError, match="over the limit"):
        read_extracted(write_tar("a.tar", {"w": "0" * 10}, [("copy", tarfile.LNKTYPE, "w")]))
