"""Contact sheets: captioned pictures in a grid."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

_CAPTION_HEIGHT_PIXELS = 26
_FONT_SIZE_PIXELS = 16
_BACKGROUND_COLOUR = "#202020"


def draw_contact_sheet(panels: Sequence[tuple[str, np.ndarray]], column_count: int) -> np.ndarray:
    """Arranges panels row by row.

    Args:
        panels: Pairs of a caption and a uint8 picture, (height, width) or (height, width, 3). All cells have
            the size of the largest picture.
        column_count: The number of panels in a row.

    Returns:
        A uint8 picture, (sheet height, sheet width, 3).
    """
    cell_width = max(picture.shape[1] for _, picture in panels)
    cell_height = max(picture.shape[0] for _, picture in panels) + _CAPTION_HEIGHT_PIXELS
    row_count = math.ceil(len(panels) / column_count)
    sheet = Image.new("RGB", (column_count * cell_width, row_count * cell_height), _BACKGROUND_COLOUR)
    draw = ImageDraw.Draw(sheet)
    for index, (caption, picture) in enumerate(panels):
        row, column = divmod(index, column_count)
        left, top = column * cell_width, row * cell_height
        sheet.paste(Image.fromarray(picture), (left, top + _CAPTION_HEIGHT_PIXELS))
        caption_centre = (left + cell_width // 2, top + _CAPTION_HEIGHT_PIXELS // 2)
        draw.text(caption_centre, caption, anchor="mm", font_size=_FONT_SIZE_PIXELS)
    return np.array(sheet)
