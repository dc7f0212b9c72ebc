"""The binding to the C core. It holds lifetimes and error mapping, and no policy."""

try:
    from fastio._core.native import (
        Catalog,
        Columns,
        File,
        Frames,
        FrameWriter,
        Gate,
        JsonArrayScanner,
        Projection,
        Recipe,
        Recipes,
        Request,
        Segment,
        Span,
        Table,
        Workers,
        as_indices,
        audit_frames,
        crc32c,
        decode_object,
        encode_object,
        extent_of,
        find_frame,
        instruction_set,
        permute,
        read_spans,
        scan_tfrecord,
        start_writeback,
    )
except ModuleNotFoundError as error:
    if error.name != "fastio._core.native":
        raise
    raise ImportError(
        f"fastio was imported from {__path__[0]}, where its C extension is not built. "
        "Run Python outside the source folder, or build in place with: pip install -e ."
    ) from None

__all__ = [
    "Catalog",
    "Columns",
    "File",
    "FrameWriter",
    "Frames",
    "Gate",
    "JsonArrayScanner",
    "Projection",
    "Recipe",
    "Recipes",
    "Request",
    "Segment",
    "Span",
    "Table",
    "Workers",
    "as_indices",
    "audit_frames",
    "crc32c",
    "decode_object",
    "encode_object",
    "extent_of",
    "find_frame",
    "instruction_set",
    "permute",
    "read_spans",
    "scan_tfrecord",
    "start_writeback",
]
