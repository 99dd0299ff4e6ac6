"""A study's folder of figures, which the user may keep files in too.

Each of ours ends in a comment with a checksum of its name and content. So one that the user has edited, or
copied to another name, is theirs from then on.
"""

from collections.abc import Mapping

from dcae_platform.console import say
from dcae_storage import atomic
from dcae_storage.bucket import Location, children
from dcae_storage.hashes import content_hash

FIGURES_FOLDER = "figures"
_COMMENTS = {".pdf": "%dcae {}\n", ".svg": "<!-- dcae {} -->\n"}


def write_figures(study: Location, contents: Mapping[str, bytes]) -> None:
    """By file name. Our earlier figures that are not among them are removed."""
    folder = study / FIGURES_FOLDER
    if folder.exists() and not folder.is_dir():
        return say(f"{folder} is a file, so the figures are not written. Move it, and run dcae report.")
    ours, present = own_figures(study), children(folder)
    for path in ours:
        if path.name not in contents:
            path.unlink(missing_ok=True)
    for name, content in contents.items():
        if (path := folder / name) in present and path not in ours:
            say(f"{path} is not as dcae wrote it, and is left alone. Move it to get the current figure.")
        else:
            atomic.write(path, content + _mark(path, content))
    return None


def own_figures(study: Location) -> list[Location]:
    return [path for path in children(study / FIGURES_FOLDER) if _is_ours(path)]


def removable_figures(study: Location) -> list[Location]:
    """The folder itself, if it holds nothing of the user's."""
    ours = own_figures(study)
    return [study / FIGURES_FOLDER] if ours and ours == children(study / FIGURES_FOLDER) else ours


def _mark(path: Location, content: bytes) -> bytes:
    return _COMMENTS[path.suffix].format(content_hash(path.name.encode() + content)).encode()


def _is_ours(path: Location) -> bool:
    if path.suffix not in _COMMENTS or path.is_dir() or not path.exists():
        return False
    whole = path.read_bytes()
    content = whole[: -len(_mark(path, b""))]
    return whole == content + _mark(path, content)
