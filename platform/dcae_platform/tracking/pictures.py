"""A trial's pictures, as one sheet for MLflow's Compare page."""

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING

from PIL import Image, ImageDraw

from dcae_platform.report.pictures import GIVEN, PREDICTED
from dcae_storage.bucket import Location

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SHEET_FILE = "pictures.jpg"
_SIDE, _CAPTION_HEIGHT = 608, 20


def log_sheet(client: MlflowClient, run_id: str, files: Mapping[str, Location], title: str) -> None:
    """That page lists no file that is in a folder, and hides its list once a file is open."""
    if "prediction" not in files:
        return
    # What differs between runs goes near the top, since the page cuts off what the window cannot hold.
    order = ("camera", *PREDICTED, *(name for name in files if name not in GIVEN), *GIVEN)
    pictures = {name: Image.open(io.BytesIO(files[name].read_bytes())) for name in order if name in files}
    for picture in pictures.values():
        picture.thumbnail((_SIDE, _SIDE), reducing_gap=1)
    width, height = size = pictures["prediction"].size
    sheet = Image.new("RGB", (width, len(pictures) * (height + _CAPTION_HEIGHT)), "white")
    for at, (name, picture) in enumerate(pictures.items()):
        top = at * (height + _CAPTION_HEIGHT)
        ImageDraw.Draw(sheet).text((2, top + 2), f"{name}: {title}", "black", font_size=14)
        sheet.paste(picture.resize(size), (0, top + _CAPTION_HEIGHT))
    client.log_image(run_id, sheet, _SHEET_FILE)
