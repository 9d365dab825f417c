"""Where a plan's image lies in its floor's metres. The pages do the same sums in plan.js."""

import math
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import shapely
from PIL import ExifTags, Image, UnidentifiedImageError
from shapely.affinity import affine_transform

from radiofix.errors import RadiofixError
from radiofix.site.mistakes import error_context
from radiofix.site.site import Floor

_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations
_NUMBER = r"\d+\.?\d*(?:e[+-]?\d+)?"
_CSS_PX = {"": 1, "px": 1, "pt": 96 / 72, "pc": 16, "in": 96, "cm": 96 / 2.54, "mm": 96 / 25.4}


@dataclass(frozen=True)
class PlacedPlan:
    width_px: float
    height_px: float
    matrix: tuple[float, float, float, float, float, float]  # as SVG's matrix(a b c d e f): pixels to metres

    @property
    def outline(self) -> shapely.Polygon:
        a, b, c, d, e, f = self.matrix
        return affine_transform(shapely.box(0, 0, self.width_px, self.height_px), (a, c, b, d, e, f))

    def pixel_at(self, x: float, y: float) -> tuple[float, float]:
        a, b, c, d, e, f = self.matrix
        determinant = a * d - b * c
        return (d * (x - e) - c * (y - f)) / determinant, (a * (y - f) - b * (x - e)) / determinant


def place_plan(floor: Floor) -> PlacedPlan | None:
    """None for a floor with no plan."""
    if (plan := floor.plan) is None:
        return None
    width, height = image_size(plan.image)
    scale = plan.metres_per_pixel or (plan.width_m or 0) / width
    left, top = plan.origin_px or (0, 0 if floor.y_down else height)
    cos, sin = (scale * wave(math.radians(plan.turn_deg)) for wave in (math.cos, math.sin))
    down = 1 if floor.y_down else -1
    a, b, c, d = cos, down * sin, -sin, down * cos
    return PlacedPlan(width, height, (a, b, c, d, -a * left - c * top, -b * left - d * top))


def image_size(path: Path) -> tuple[float, float]:
    """In pixels, the way up that a browser shows it. Only the header is read."""
    with error_context(path):
        if path.suffix.lower() == ".svg":
            return svg_size(path.read_text("utf-8", errors="replace"))
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
                # The base class's getexif: PNG's own decodes the whole image.
                sideways = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _SIDEWAYS
                return (image.height, image.width) if sideways else image.size
        except Image.DecompressionBombError:
            raise RadiofixError("the image has too many pixels; scale it to 10,000 across") from None
        except (UnidentifiedImageError, SyntaxError, ValueError):
            raise RadiofixError("this is not an image that can be read") from None


def svg_size(svg: str) -> tuple[float, float]:
    """Its width and height if the width is in pixels, and else its viewBox."""
    tag = found[0] if (found := re.search(r"<svg\s[^>]*>", svg)) else ""
    width, height = (
        re.search(rf"""\s{side}=["']({_NUMBER})({"|".join(_CSS_PX)})["']""", tag)
        for side in ("width", "height")
    )
    box = re.search(rf"""viewBox=["']\s*(?:[^\s,"']+[\s,]+){{2}}({_NUMBER})[\s,]+({_NUMBER})""", tag)
    across, down = (float(box[1]), float(box[2])) if box else (0.0, 0.0)
    if width and (not box or _CSS_PX[width[2]] == 1):
        aspect = down / across if across else 0.0
        across = float(width[1]) * _CSS_PX[width[2]]
        down = float(height[1]) * _CSS_PX[height[2]] if height else across * aspect
    if not 0 < across * down < math.inf:
        raise RadiofixError("the SVG needs a `viewBox`, or a `width` and a `height`")
    return across, down
