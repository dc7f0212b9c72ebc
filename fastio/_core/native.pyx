# cython: auto_pickle=False
"""The one extension module. It is made of the .pxi files; native.pyi describes what it exports."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport (
    PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer,
)
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.pythread cimport (
    NOWAIT_LOCK, WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock,
    PyThread_get_thread_ident, PyThread_release_lock, PyThread_type_lock,
)
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF, PyObject, PyTypeObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.errno cimport errno
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, getenv
from libc.string cimport memchr, memcmp, memcpy, memmove, memset
from posix.unistd cimport getpid

from fastio._core.libfastio cimport *

import functools
import itertools
import json
import operator
import os
import random
import sys
from collections import deque
from collections.abc import Mapping

import numpy as np

from fastio._base import limits
from fastio._base.dtypes import dtype_from_json, dtype_to_json, extended_dtype
from fastio._base.failures import REPLACED, corrupt, place, unsupported
from fastio._base.layouts import KINDS, Hidden, layout_from_text, layout_of, missing_field
from fastio._base.records import Single
from fastio._base.traits import outline_of, type_of
from fastio.errors import CorruptDataError, FormatError

cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char *where) except -1
    void Py_LeaveRecursiveCall()
    void *PyUnicode_DATA(object text)

cdef extern from *:
    int __builtin_ctzll(unsigned long long value) nogil
    uint64_t __builtin_bswap64(uint64_t value) nogil
    bint __builtin_mul_overflow(int64_t first, int64_t second, int64_t *product) nogil

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_Scalar(void *data, cnp.dtype dtype, void *parent)
    object PyArray_NewFromDescr(PyTypeObject *kind, cnp.dtype dtype, int rank, cnp.npy_intp *dims,
                                cnp.npy_intp *strides, void *data, int flags, void *parent)

cnp.import_array()
fio_init()
fio_set_memory(limits.MEMORY_BYTES)

include "errors.pxi"
include "memory.pxi"
include "tools.pxi"
include "indices.pxi"
include "supply.pxi"
include "files.pxi"
include "pins.pxi"
include "tfrecord.pxi"
include "parquet_footer.pxi"
include "json_array.pxi"
include "objects.pxi"
include "decoding.pxi"
include "stack.pxi"
include "pickles.pxi"
include "examples.pxi"
include "json_lists.pxi"
include "layouts.pxi"
include "values.pxi"
include "splitter.pxi"
include "segments.pxi"
include "folders.pxi"
include "arrow_values.pxi"
include "strips.pxi"
include "pieces.pxi"
include "catalog.pxi"
include "recipe.pxi"
include "request.pxi"
include "images.pxi"
include "runs.pxi"
include "joins.pxi"
include "merging.pxi"
include "decompress.pxi"
include "records.pxi"
include "audit.pxi"
include "workers.pxi"
include "parser.pxi"
include "writer.pxi"
include "gate.pxi"
