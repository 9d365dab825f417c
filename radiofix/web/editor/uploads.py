"""Keeping an uploaded plan beside the site file, as an image that any browser shows."""

import io
import re
import warnings
from contextlib import closing
from itertools import count
from pathlib import Path, PurePath

import pypdfium2
from PIL import Image, ImageOps

from radiofix.errors import RadiofixError
from radiofix.files import write_whole
from radiofix.site.plans import svg_size

PLANS = "plans"  # the folder, beside the site file
LARGEST_UPLOAD = 64 << 20
_MOST_PIXELS = 150_000_000
_DRAWN_PX = 4096  # the longer side of a PDF's page; a phone shows that without strain
_SHOWN_AS_THEY_ARE = {"PNG": ".png", "JPEG": ".jpg", "MPO": ".jpg", "WEBP": ".webp", "GIF": ".gif"}


class SeveralPagesError(RadiofixError):
    def __init__(self, pages: int) -> None:
        super().__init__(f"The PDF has {pages} pages. Choose one from 1 to {pages}.")
        self.pages = pages


def keep_plan(folder: Path, name: str, content: bytes, page: int | None) -> str:
    """Returns its path from `folder`. No file is replaced. Not for two threads at once, as PDFium is not."""
    stem = re.sub(r"[^\w-]+", "-", PurePath(name).stem)[:50].strip("-") or "plan"
    if b"%PDF-" in content[:1024]:
        content, suffix = _page_as_png(content, page), ".png"
        stem += f"-page-{page}" if page else ""
    elif name.lower().endswith(".svg"):
        svg_size(content.decode(errors="replace"))
        suffix = ".svg"
    else:
        content, suffix = _for_browsers(content)
    choices = (folder / PLANS / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
    path = next(path for path in choices if not path.exists() or path.read_bytes() == content)
    if not path.exists():
        write_whole(path, content)
    return f"{PLANS}/{path.name}"


def _page_as_png(content: bytes, page: int | None) -> bytes:
    try:
        with closing(pypdfium2.PdfDocument(content)) as document:
            if (page is None and len(document) > 1) or not 1 <= (page or 1) <= len(document):
                raise SeveralPagesError(len(document))
            sheet = document[(page or 1) - 1]
            return _png(sheet.render(scale=_DRAWN_PX / max(sheet.get_size())).to_pil())
    except (pypdfium2.PdfiumError, ValueError) as error:
        cause = "needs a password" if "password" in str(error).lower() else "is damaged"
        raise RadiofixError(f"The PDF {cause}. Print the plan's page to a new PDF or a PNG.") from None


def _for_browsers(content: bytes) -> tuple[bytes, str]:
    formats = ["PNG", "JPEG", "WEBP", "GIF", "TIFF", "BMP"]
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(content), formats=formats) as image,
        ):
            if image.width * image.height > _MOST_PIXELS:
                raise Image.DecompressionBombError
            image.load()  # a file that was cut short fails here
            if suffix := _SHOWN_AS_THEY_ARE.get(image.format or ""):
                return content, suffix
            return _png(ImageOps.exif_transpose(image).convert("RGBA")), ".png"
    except Image.DecompressionBombError:
        raise RadiofixError("The image has too many pixels. Scale it to 10,000 across.") from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise RadiofixError(
            "That is not a whole PNG, JPEG, WebP, GIF, TIFF, BMP, SVG or PDF file. Export the plan as one."
        ) from None


def _png(image: Image.Image) -> bytes:
    image.save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()
