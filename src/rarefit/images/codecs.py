"""A pydicom plugin for the compressions that Pillow cannot decode, lossless JPEG above all.

Of pydicom's own plugins for them, pylibjpeg-libjpeg is under the GPL, and GDCM's wheel brings down
the process when Pillow is imported after it.
"""

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

_CODECS = {
    **dict.fromkeys([uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1], "jpeg8"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls"),
    **dict.fromkeys([uid.JPEG2000, uid.JPEG2000Lossless], "jpeg2k"),
    **dict.fromkeys([uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL], "jpeg2k"),
}


def register_codecs() -> None:
    for syntax in _CODECS:
        get_decoder(syntax).add_plugin("rarefit", (__name__, "decode_frame"))


def is_available(syntax: uid.UID) -> bool:
    """pydicom asks this of every plugin."""
    return syntax in _CODECS


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    pixels = getattr(imagecodecs, f"{_CODECS[runner.transfer_syntax]}_decode")(frame)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    runner.set_option("planar_configuration", 0)
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # JPEG 2000 undoes these itself.
        runner.set_option("photometric_interpretation", "RGB")
    return pixels.tobytes()
