from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

native = Extension(
    "fastio._core.native",
    sources=["fastio/_core/native.pyx", *sorted(glob("csrc/**/*.c", recursive=True))],
    depends=sorted(glob("csrc/**/*.h", recursive=True)),
    include_dirs=["csrc", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    # The conversion kernels count on -O3, and on selects between floats, to become vector code.
    extra_compile_args=["-O3", "-g0", "-fno-trapping-math", "-fvisibility=hidden", "-pthread"],
    libraries=["m"],
    extra_link_args=["-pthread"],
)

setup(ext_modules=cythonize(native, language_level=3))
