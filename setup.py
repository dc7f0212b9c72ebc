import gc
import os
import runpy
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

GENERATED = "build/cython"
HEADERS = sorted(glob("csrc/**/*.h", recursive=True))
CORE = sorted(glob("csrc/**/*.c", recursive=True))
# The core has global state, so it is linked into this module alone, and the others link to that.
CORE_MODULE = "fastio._core.libfastio"

FLAGS = ["-g0", "-pthread", "-fvisibility=hidden", "-fno-trapping-math", "-fno-plt"]
# The conversion kernels count on -O3, and on selects between floats, to become vector code.
CORE_FLAGS = [*FLAGS, "-O3", "-fno-semantic-interposition"]
# Cython's output is mostly calls to Python, which more would only take longer over. A module with
# loops of its own asks for more in its first line.
BINDING_FLAGS = [*FLAGS, "-O1", "-ftree-vectorize", "-DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION"]
DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,  # The annotations are for mypy.
    "auto_pickle": False,
    "binding": False,  # Plain built-in functions take much less code.
}


class ParallelBuild(build_ext):
    """Runs Cython and the compiler on all processors, file by file. `--debug` optimises little."""

    def build_extensions(self) -> None:
        from Cython.Build import cythonize

        gc.disable()  # Cython makes many objects and little garbage.
        jobs = self.parallel or min(len(os.sched_getaffinity(0)), len(self.extensions))
        modules = cythonize(
            self.extensions,
            nthreads=jobs,
            build_dir=GENERATED,
            include_path=[".", GENERATED],
            compiler_directives=DIRECTIVES,
            force=self.force,
            quiet=True,
        )
        generated = {module.name: module.sources[0] for module in modules}
        flags = dict.fromkeys(CORE, CORE_FLAGS)
        flags |= {
            module.sources[0]: BINDING_FLAGS + module.extra_compile_args for module in modules
        }
        # The shortest go last, so that no processor is left to finish a long one alone.
        sources = CORE + sorted(generated.values(), key=os.path.getsize, reverse=True)
        with ThreadPoolExecutor(jobs) as pool:
            compiled = pool.map(self.compile, sources, map(flags.get, sources))
            objects = dict(zip(sources, compiled, strict=True))

        library = Path(self.get_ext_fullpath(CORE_MODULE))
        core = [objects[source] for source in [generated.pop(CORE_MODULE), *CORE]]
        self.link(CORE_MODULE, core, ["-lm", "-Wl,-Bsymbolic", f"-Wl,-soname,{library.name}"])
        for name, source in generated.items():
            self.link(name, [objects[source]], [str(library), "-Wl,-rpath,$ORIGIN"])

    def compile(self, source: str, flags: list[str]) -> str:
        import numpy

        # pip's own folder for them is new each time, so nothing would be reused.
        folder = f"build/{'debug' if self.debug else 'objects'}-{sysconfig.get_config_var('SOABI')}"
        [output] = self.compiler.object_filenames([source], output_dir=folder)
        if self.debug:
            flags = [*flags, "-g1", "-O1" if source in CORE else "-O0"]
        if self.force or newer_group([source, *HEADERS, "setup.py"], output):
            headers = ["csrc", numpy.get_include()]
            self.compiler.compile([source], folder, include_dirs=headers, extra_postargs=flags)
        return output

    def link(self, name: str, objects: list[str], flags: list[str]) -> None:
        output = self.get_ext_fullpath(name)
        self.compiler.link_shared_object(objects, output, extra_postargs=["-pthread", *flags])


if __name__ == "__main__":  # Cython's processes may import this file.
    runpy.run_path("tools/declarations.py", run_name="__main__")
    binding = sorted(Path("fastio/_core").glob("*.pyx"))
    setup(
        ext_modules=[Extension(f"fastio._core.{path.stem}", [str(path)]) for path in binding],
        cmdclass={"build_ext": ParallelBuild},
    )
