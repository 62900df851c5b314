"""Images that arrive as text inside JSON."""

import base64
import codecs
import re

from pydantic import ValidationError

from wvprompt.errors import InvalidInputError, TooLargeError, explain
from wvprompt.schemas.provider import MAX_IMAGES, EncodedImages

# No image format starts like this. Content-Type is no guide, because `curl -d` calls JSON a form.
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s{0,100}[{\["]')
_DATA_URI = re.compile(rb"data:[^,]{0,200};base64,", re.IGNORECASE)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_SHAPE = 'Send {"image": "BASE64"} or {"images": ["BASE64", ...]}, with the task in the URL.'


def is_json(body: bytes) -> bool:
    return _JSON.match(body) is not None


def require_few_values(text: bytes) -> None:
    """Refuse JSON with many commas. Base64 has none, and millions of numbers take gigabytes."""
    if text.count(b",") > 4 * MAX_IMAGES:
        raise TooLargeError(f"Send at most {MAX_IMAGES} encoded images, each a file in base64.")


def read_images(body: bytes) -> tuple[list[bytes], bool]:
    """The files of a request to `/classify`, and whether they came as a list."""
    require_few_values(body)
    try:
        sent = EncodedImages.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        raise InvalidInputError(f"The JSON cannot be used. {explain(error)}. {_SHAPE}") from None
    if sent.image is not None and sent.images is None:
        return from_base64([sent.image]), False
    if sent.images is not None and sent.image is None:
        return from_base64(sent.images), True
    raise InvalidInputError(_SHAPE)


def from_base64(texts: list[str]) -> list[bytes]:
    """Decode either alphabet of base64, wrapped or not, padded or not, bare or as a data URI."""
    files = []
    for place, text in enumerate(texts, 1):
        letters = text.encode().translate(_URL_SAFE, b" \t\r\n")
        if uri := _DATA_URI.match(letters):
            letters = letters[uri.end() :]
        try:
            files.append(base64.b64decode(letters + b"=" * (-len(letters) % 4), validate=True))
        except ValueError:
            which = f"Image {place} of {len(texts)}" if len(texts) > 1 else "The image"
            raise InvalidInputError(
                f"{which} is not a file in base64, bare or as a data URI. No URL is fetched."
            ) from None
    return files
