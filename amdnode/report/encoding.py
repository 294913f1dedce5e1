"""A result object as a file's bytes."""

import struct
from io import BytesIO

from pydicom import DataElement, Dataset
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element


def encode(result: Dataset) -> memoryview:
    """In explicit little endian. A report repeats a few codes a thousand times, so each is encoded only once."""
    known: dict[tuple[int, str], bytes] = {}

    def items(sequence: DataElement) -> bytes:
        bodies = (b"".join(map(element, item)) for item in sequence.value)
        return b"".join(struct.pack("<HHL", 0xFFFE, 0xE000, len(body)) + body for body in bodies)

    def element(one: DataElement) -> bytes:
        if one.VR == "SQ":
            body = items(one)
            return struct.pack("<HH2s2xL", one.tag.group, one.tag.element, b"SQ", len(body)) + body
        if (key := (int(one.tag), str(one.value))) not in known:
            stream = DicomBytesIO()
            stream.is_implicit_VR, stream.is_little_endian = False, True
            write_data_element(stream, one, result.SpecificCharacterSet)
            known[key] = stream.getvalue()
        return known[key]

    flat, content = Dataset(), BytesIO()
    for one in result:
        body = items(one) if one.VR == "SQ" else None
        flat[one.tag] = one if body is None else RawDataElement(one.tag, "SQ", len(body), body, 0, False, True)
    flat.file_meta = result.file_meta
    flat.set_original_encoding(False, True, flat._character_set)
    flat.save_as(content, enforce_file_format=True)
    return content.getbuffer()
