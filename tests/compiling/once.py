"""A program, run in the library's folder: processes that all need the same things at once."""

import multiprocessing
import sys
import time
from pathlib import Path

import triton
import triton.language as tl
from triton.runtime import build, cache

from gpumatrix.plugin import triton as hooks
from gpumatrix.plugin.records import Records


def build_slowly(name, source, folder, *others):
    with Path(sys.argv[1], "built").open("a") as log:
        print(name, file=log)
    time.sleep(0.2)
    if name == "broken":
        raise OSError("the compiler failed")
    Path(folder, name).write_text("a module")
    return str(Path(folder, name))


def work(barrier):
    import driver
    from library import kernels

    barrier.wait()
    errors = []
    for name in ("broken", "launcher"):
        try:
            build.compile_module_from_src(name, name)
        except OSError as error:
            errors.append(error)  # as pytest does, keep the frames alive
    kernels.shift[(1,)](driver.Tensor(), tl.float32)
    barrier.wait()
    assert len(errors) == 1


def main():
    if "differs" in sys.argv:
        get_file = cache.FileCacheManager.get_file
        cache.FileCacheManager.get_file = lambda self, renamed: get_file(self, renamed)
    records = Records((), Path(sys.argv[1]))
    hooks.watch(records)
    print(*(record.purpose for record in records.take()), sep="\n")
    triton.knobs.build.impl = build_slowly
    build._load_module_from_path = lambda name, path: Path(path).read_text()
    cache.triton_key()
    forks = multiprocessing.get_context("fork")
    barrier = forks.Barrier(int(sys.argv[2]), timeout=120)
    processes = [forks.Process(target=work, args=[barrier]) for _ in range(barrier.parties)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))


if __name__ == "__main__":
    main()
