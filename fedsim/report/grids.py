"""Small pictures side by side, as a PNG that a result can hold."""

import io
import math
from base64 import b64encode
from typing import Annotated

import numpy as np
from PIL import Image
from pydantic import Field

from fedsim.core.arrays import Floats

Png = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]+=*$")]
"""In base64."""


def picture_grid(pictures: Floats, across: int = 6, most: int = 36) -> str:
    """The first pictures, of shape (rows, channels, height, width) and from −1 to 1."""
    pictures = pictures[:most].clip(-1, 1)
    count, channels, height, width = pictures.shape
    down = math.ceil(count / across)
    grid = Image.new("RGB", (across * (width + 1) - 1, down * (height + 1) - 1), "white")
    for at, picture in enumerate(pictures):
        pixels = np.rint((picture.transpose(1, 2, 0) + 1) * 127.5).astype(np.uint8)
        place = at % across * (width + 1), at // across * (height + 1)
        grid.paste(Image.fromarray(pixels.repeat(3 // channels, axis=2)), place)
    encoded = io.BytesIO()
    grid.save(encoded, "PNG")
    return b64encode(encoded.getvalue()).decode()
