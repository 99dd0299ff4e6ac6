"""The layouts by name."""

from dcae_storage.errors import DataError
from dcae_storage.layouts.base import Layout

LAYOUTS: dict[str, type[Layout]] = {}


def register[Registered: type[Layout]](layout: Registered) -> Registered:
    """Decorate a layout, so that every command can read its data."""
    name = vars(layout).get("name")
    if not isinstance(name, str) or not name:
        raise DataError(f'{layout.__name__} needs a name of its own: name = "mine".')
    if name in LAYOUTS and LAYOUTS[name].__module__.startswith(f"{__package__}."):
        raise DataError(f"{layout.__name__} takes the name of the built-in '{name}'. Choose another.")
    LAYOUTS[name] = layout
    return layout


def layout_class(name: str) -> type[Layout]:
    if name not in LAYOUTS:
        raise DataError(
            f"Unknown layout '{name}'. There are {', '.join(sorted(LAYOUTS))}. For a layout of your own, "
            "add --plugin FILE.py, or import that file in your sweep."
        )
    return LAYOUTS[name]
