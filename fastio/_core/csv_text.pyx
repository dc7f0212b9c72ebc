# distutils: extra_compile_args = -O3
"""Where CSV's rows end, and the marks in it that pyarrow would pass over in silence."""

cimport numpy as cnp
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memchr, memcpy

cdef extern from * nogil:
    int __builtin_ctzll(unsigned long long)

cdef enum:
    TAB = 9, LF = 10, CR = 13, SPACE = 32, QUOTE = 34, PLUS = 43, MINUS = 45, ZERO = 48, X = 120
    LONG_DIGITS = 16  # of which a float64 may lose some

ctypedef const uint8_t *Text

cdef struct Marks:
    Text stop, bad_quote
    bint is_open, is_untidy
    bint is_uneven  # a row has another width, or only a parser could tell whether it is blank
    uint8_t *tidy  # NULL, or where to copy the text, less blank rows and spaces before cells


cdef inline bint ends_cell(uint8_t byte, uint8_t separator) noexcept nogil:
    return byte == separator or byte == LF or byte == CR


cdef inline uint64_t borders_in(Text at, uint8_t separator) noexcept nogil:
    """Its lowest bit is in the first of eight bytes that is the separator, or is CR or below."""
    cdef uint64_t word, others, ones = 0x0101010101010101ULL
    memcpy(&word, at, 8)
    others = word ^ (ones * separator)
    return ((others - ones) & ~others | (word - ones * (CR + 1)) & ~word) & (ones << 7)


cdef inline Text end_of_cell(Text at, Text end, uint8_t separator) noexcept nogil:
    cdef uint64_t first, second, is_long
    while end - at >= 16:
        first, second = borders_in(at, separator), borders_in(at + 8, separator)
        if not first | second:
            at += 16
            continue
        is_long = first == 0  # A branch on this is mispredicted for every other number.
        at += 8 * is_long + (<unsigned>__builtin_ctzll(first | second & -is_long) >> 3)
        if ends_cell(at[0], separator):
            return at
        at += 1
    while at < end and not ends_cell(at[0], separator):
        at += 1
    return at


cdef inline Text closing_quote(Text at, Text end) noexcept nogil:
    while True:
        at = <Text>memchr(at, QUOTE, end - at)
        if at == NULL or at[1] != QUOTE:
            return at
        at += 2


cdef inline bint is_code(Text at, Text end) noexcept nogil:
    cdef Text digit = at + (at[0] == MINUS)
    if end - digit >= LONG_DIGITS and <uint8_t>(digit[1] - ZERO) <= 9:
        while <uint8_t>(digit[0] - ZERO) <= 9:
            digit += 1
        if digit - at >= LONG_DIGITS:
            return True
    return ((at[0] == ZERO) & ((<uint8_t>(at[1] - ZERO) <= 9) | (at[1] | 32 == X))
            | (at[0] == PLUS) | (at[0] == SPACE) | (at[0] == TAB))


cdef inline bint is_blank(Text at, Text end, uint8_t separator, bint quotes_too) noexcept nogil:
    while at < end and (at[0] in (SPACE, TAB) or at[0] == separator
                        or quotes_too and at[0] == QUOTE):
        at += 1
    return at == end


cdef void look(Text at, Text end, uint8_t separator, bint quoted, size_t width, uint8_t *coded,
               Marks *marks) noexcept nogil:
    """The byte at `end` is zero, as that of Python's bytes is."""
    cdef Text row = at, cell
    cdef uint8_t *tidy_row = marks.tidy
    cdef size_t column = 0
    while True:
        while at[0] == SPACE and separator != SPACE:
            marks.is_untidy = True
            at += 1
        cell = at
        if at[0] == QUOTE and quoted:
            at = closing_quote(at + 1, end)
            if at == NULL:
                marks.bad_quote, marks.is_open = cell, True
                return
            at += 1
            while at[0] == SPACE and separator != SPACE:
                at += 1
            if at < end and not ends_cell(at[0], separator):
                marks.bad_quote = cell
                return
        else:
            at = end_of_cell(at, end, separator)
        if marks.tidy:
            memcpy(marks.tidy, cell, at - cell + (at < end))
            marks.tidy += at - cell + (at < end)
        if cell < at and is_code(cell + (cell[0] == QUOTE and quoted), at) and column < width:
            coded[column] = True
        if at[0] == separator:
            at, column = at + 1, column + 1
            continue
        if row < at and is_blank(row, at, separator, quoted and width > 1):
            marks.is_untidy = True
            marks.is_uneven |= memchr(row, QUOTE, at - row) != NULL
            marks.tidy = tidy_row
        elif row < at:
            marks.is_uneven |= column + 1 != width
        if at == end:
            return
        at += 1
        row, tidy_row, column = at, marks.tidy, 0
        if at < end or at[-1] == LF:  # A CR at the very end may be half of a line's end.
            marks.stop = at


def marks_in(bytes text not None, uint8_t separator, bint quoted,
             size_t width) -> tuple[int, int, bool, bool, set[int]]:
    """Of text that starts with a row, in which `separator` is not zero:

    - where its last whole row ends;
    - where a quote opens a cell that does not end with one, or -1. Nothing after it is looked at;
    - whether that is because the text ends first;
    - whether a cell starts with a space, or a row that is not empty may be blank;
    - which of the first `width` columns have a cell that starts as 007, 0x1F or +1 do, or with
      many digits.
    """
    cdef Text start = text
    cdef Text end = start + len(text)
    cdef bytearray coded = bytearray(width + 1)
    cdef uint8_t *flags = coded
    cdef Marks marks = Marks(start, NULL, False, False, False, NULL)
    with nogil:
        look(start, end, separator, quoted, width, flags, &marks)
    return (marks.stop - start, marks.bad_quote - start if marks.bad_quote else -1, marks.is_open,
            marks.is_untidy, {k for k in range(width) if flags[k]})


def without_blanks(bytes text not None, uint8_t separator, bint quoted,
                   size_t width) -> bytes | None:
    """Whole rows, less the blank ones and the spaces before cells. None unless each has `width`."""
    cdef Text start = text
    cdef Text end = start + len(text)
    cdef bytearray coded = bytearray(width + 1), tidy = bytearray(len(text) + 1)
    cdef uint8_t *flags = coded
    cdef uint8_t *out = tidy
    cdef Marks marks = Marks(start, NULL, False, False, False, out)
    with nogil:
        look(start, end, separator, quoted, width, flags, &marks)
    return None if marks.is_uneven or marks.bad_quote else (<char *>out)[:marks.tidy - out]
