# The one table from a status to an exception.

cdef dict _DAMAGE = {
    FIO_REPLACED: REPLACED,
    FIO_SHRUNK: "the file was cut short after it was opened, or its disk failed",
    FIO_OUT_OF_BOUNDS: "the data runs past the end of the file, which is cut short or damaged",
    FIO_BAD_HEADER: "the record's header or its index entry is damaged",
    FIO_BAD_OFFSETS: "its offsets point outside their buffer, so the file is damaged",
    FIO_BAD_CHECKSUM: "the data does not match its checksum",
}

cdef dict _MISFITS = {
    FIO_SHAPES_DIFFER: "has shape {shape} where {other} has {other_shape}; {output.shape_advice}",
    FIO_LENGTH_DIFFERS: "has shape {shape}, and another length than when its rows were laid out",
    FIO_NO_FILL: "needs padding, and {output.fill_problem}",
    FIO_WRONG_AXIS: "has shape {shape} where {other} has {other_shape}, so a mask or lengths of"
                    " axis 0 would not show the padding; say which axis is meant with axis=",
    FIO_TOO_LONG: "has length {length:,}, more than length={widest}; max_length= would cut it",
    FIO_UNFIT_VALUE: "holds a value that {output.dtype} can't hold{output.unfit_note}",
    FIO_OFFSETS_OVERFLOW: "packs to more elements than int32 offsets can count",
}


cdef file_error(fio_status status, int error, path, index, str detail=""):
    if status == FIO_OS_ERROR:
        return OSError(error, os.strerror(error) + detail, path)
    if status == FIO_NO_MEMORY:
        return MemoryError()
    if status == FIO_NOT_A_FILE:
        return unsupported(path, "not a regular file")
    return corrupt(path or "an array in memory", _DAMAGE[status] + detail, index)


cdef data_error(const fio_problem *problem, Request request):
    cdef fio_row *row = &request.c.rows[problem.row]
    cdef size_t at = problem.row
    cdef uint32_t f = problem.field
    cdef bint has_field = row.layout != NULL and f < row.layout.n_fields
    if has_field:
        request, at, f = request.holder(at, f)
        row = &request.c.rows[at]
    path, number = request.origin(at)
    file, detail = None if row.segment == NULL else (<Segment>row.segment.owner).file, ""
    values = None if request.values is None else request.values[at]
    if has_field and values is not None and isinstance(values[f], Span):
        file = values[f].file
    elif has_field and problem.status == FIO_BAD_CHECKSUM:
        detail = f" ({field_label(layout_at(row).names[f])})"
    elif problem.status == FIO_BAD_OFFSETS:
        detail = f" ({field_label((<Segment>row.segment.owner).layouts[0].fields[f].name)})"
    if file is None:
        return file_error(problem.status, problem.error, path, number, detail)
    return (<File>file).error(problem.status, problem.error, number, detail)


cdef request_error(Request request):
    cdef fio_problem *problem = &request.c.problem
    if problem.status == FIO_NO_MEMORY:
        return MemoryError()
    if problem.status < FIO_SHAPES_DIFFER:
        return data_error(problem, request)

    output = (<Recipe>request.c.recipe.owner).outputs[problem.output]
    subject = f"{request.where(problem.row)}: field {output.source!r}"
    if problem.status == FIO_TOO_LARGE:
        return ValueError(limits.BATCH_BYTES.refusal(f"{subject} makes a batch that"))
    return ValueError(subject + " " + _MISFITS[problem.status].format(
        output=output,
        widest=max(output.widths, default=0),
        shape=request.shape(problem.row, problem.output),
        length=request.shape(problem.row, problem.output)[output.axis] if output.rank else 0,
        other=request.where(0),
        other_shape=request.shape(0, problem.output),
    ))


cdef str field_label(name):
    return name.name.lower() if isinstance(name, Hidden) else f"field {name!r}"


cdef uint64_t limit_of(limit, const char *variable) except? 0:
    # getenv spares the batch path a look into os.environ.
    return limit.get() if getenv(variable) else limit.default
