"""Writing to standard output and standard error, which may be full, closed or not UTF-8."""

import os
from typing import TextIO

from jaxsel.errors import OutputError


def write_line(text: str, stream: TextIO | None) -> None:
    """Print and flush `text`, escaping characters that the stream cannot encode. A closed pipe is not an error."""
    if stream is None:  # the process was started with this descriptor closed
        return
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        discard_stream(stream)
        if not isinstance(error, BrokenPipeError):
            raise OutputError(f"Cannot write to {stream.name}: {error.strerror}.") from None


def discard_stream(stream: TextIO) -> None:
    """Redirect a failed stream to the null device, so that the interpreter's final flush succeeds."""
    with open(os.devnull, "wb") as null_device:  # noqa: PTH123
        os.dup2(null_device.fileno(), stream.fileno())
