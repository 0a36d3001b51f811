"""Builds the benchmark programs and runs them on either runtime."""

import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

BENCHES = Path(__file__).resolve().parent
SONAME = "libomptarget.so.22.1"
TIMEOUT_SECONDS = 10


class BenchError(Exception):
    """A program could not be built, or failed."""


@dataclass(frozen=True)
class Program:
    path: Path
    # Runs on one core, as a rank under `mpirun` does.
    is_pinned: bool = False
    # libomp's default of eight hidden helper threads makes the time of a single `nowait` region erratic on few cores.
    has_one_helper_thread: bool = False


@dataclass(frozen=True)
class Runtime:
    name: str
    library_path: str

    def run_program(self, program: Program, argument: str) -> str:
        environment = os.environ | {"LD_LIBRARY_PATH": self.library_path, "OMP_TARGET_OFFLOAD": "mandatory"}
        if program.has_one_helper_thread:
            environment["LIBOMP_NUM_HIDDEN_HELPER_THREADS"] = "1"
        wrapper = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))] if program.is_pinned else []
        description = f"{program.path.name} {argument} on {self.name}{', pinned,' if program.is_pinned else ''}"
        try:
            process = subprocess.run(
                [*wrapper, program.path, argument],
                env=environment,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=TIMEOUT_SECONDS,
                check=True,
            )
        except subprocess.TimeoutExpired as error:
            raise BenchError(f"{description} exceeded the timeout of {TIMEOUT_SECONDS} s") from error
        except subprocess.CalledProcessError as error:
            message = error.stderr.strip().partition("\n")[0]
            raise BenchError(f"{description} exited with status {error.returncode}: {message}") from error
        return process.stdout

    def measure_case(self, program: Program, case: str) -> float:
        """Return the number that the program prints for a case."""
        output = self.run_program(program, case)
        try:
            return float(output.removeprefix(case))
        except ValueError as error:
            raise BenchError(f"{case} on {self.name} printed {output!r}; expected its name and a number") from error

    def measure_process_nanoseconds(self, program: Program, argument: str) -> float:
        start_time = time.perf_counter_ns()
        self.run_program(program, argument)
        return time.perf_counter_ns() - start_time


class Workspace:
    """A temporary directory of built programs, and the two runtimes to run them on."""

    def __init__(self, directory: Path, library: Path) -> None:
        if not library.is_file():
            raise BenchError(f"no library at {library}; build it with `cargo build --release`")
        compiler = shutil.which("clang-22")
        # Debian's libomp.so.5 is version 19 even when 22's packages are installed.
        libomp_directory = Path(os.environ.get("OFFRAMP_TOOLS") or Path.home() / ".cache/offramp") / "libomp22/lib"
        if compiler is None or not libomp_directory.is_dir():
            raise BenchError(f"clang-22 or {libomp_directory} is missing: run scripts/setup")
        stock_directory = Path(compiler).resolve().parents[1] / "lib"
        (directory / SONAME).symlink_to(library.resolve())
        self._directory = directory
        self.stock = Runtime("stock", f"{libomp_directory}:{stock_directory}")
        self.offramp = Runtime("offramp", f"{directory}:{libomp_directory}")
        # Stock against itself shows how noisy the machine is.
        self.library_is_stock = library.resolve() == (stock_directory / SONAME).resolve()

    def _compile(self, output_name: str, command: Sequence[str | Path]) -> Path:
        output = self._directory / output_name
        if not output.exists() and subprocess.run(command, cwd=self._directory, check=False).returncode:
            raise BenchError(f"compiling {output_name} failed")
        return output

    def _compile_for_device(self, output_name: str, source: Path, *arguments: str | Path) -> Path:
        ompcc = BENCHES.parent / "scripts/ompcc"
        return self._compile(output_name, [ompcc, "22", "cpu", source, output_name, *arguments])

    def _compile_for_host(self, output_name: str, source: Path, *arguments: str) -> Path:
        return self._compile(
            output_name, ["clang-22", "-O2", "-Wall", "-Werror", source, *arguments, "-o", output_name]
        )

    def build_microbenchmark(self, source_name: str, *, offload: bool = True) -> Program:
        source = BENCHES / source_name
        if offload:
            path = self._compile_for_device(source.stem, source, "-fopenmp-version=52")
        else:
            path = self._compile_for_host(f"{source.stem}-host", source, "-fopenmp", "-lm")
        return Program(path, has_one_helper_thread=True)

    def build_applications(self, *, is_pinned: bool) -> list[Program]:
        directory = BENCHES / "applications"
        fortran_main = self._compile_for_host("fortran_main.o", directory / "main.c", "-DFORTRAN", "-c")
        paths = [
            self._compile_for_device("applications", *sorted(directory.glob("*.c"))),
            self._compile_for_device("fortran", directory / "fortran_stencil.f90", fortran_main),
        ]
        return [Program(path, is_pinned) for path in paths]
