# A stack of objects, with marks. A list would take half of the time of a small pickle.

cdef struct Stack:
    PyObject **items  # which it owns
    Py_ssize_t size, capacity
    Py_ssize_t floor  # What lies below the last mark is out of reach.


cdef int grow(Stack *stack) except -1:
    cdef void *grown = PyMem_Realloc(stack.items, (2 * stack.capacity + 32) * sizeof(PyObject *))
    if grown == NULL:
        raise MemoryError()
    stack.items, stack.capacity = <PyObject **>grown, 2 * stack.capacity + 32
    return 0


cdef inline int push(Stack *stack, value) except -1:
    if stack.size == stack.capacity:
        grow(stack)
    Py_INCREF(value)
    stack.items[stack.size] = <PyObject *>value
    stack.size += 1
    return 0


cdef inline Py_ssize_t last(Stack *stack, Py_ssize_t count) except -1:
    """Where the last `count` items start."""
    if stack.size - count < stack.floor:
        raise IndexError
    return stack.size - count


cdef inline void drop_from(Stack *stack, Py_ssize_t first) noexcept:
    while stack.size > first:
        stack.size -= 1
        Py_XDECREF(stack.items[stack.size])


cdef inline pop(Stack *stack):
    value = <object>stack.items[last(stack, 1)]
    drop_from(stack, stack.size - 1)
    return value


cdef inline tuple pop_from(Stack *stack, Py_ssize_t first):
    cdef tuple items = PyTuple_New(stack.size - first)
    cdef Py_ssize_t k
    for k in range(first, stack.size):
        PyTuple_SET_ITEM(items, k - first, <object>stack.items[k])  # which takes the reference over
    stack.size = first
    return items


cdef inline Py_ssize_t pop_mark(Stack *stack) except -1:
    """Where the items after the mark start. The mark's place holds the floor before it."""
    cdef Py_ssize_t first = stack.floor - 1
    if first < 0:
        raise IndexError
    stack.floor = <object>stack.items[first]
    Py_XDECREF(stack.items[first])
    stack.size -= 1
    memmove(stack.items + first, stack.items + first + 1, (stack.size - first) * sizeof(PyObject *))
    return first
