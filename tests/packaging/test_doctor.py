"""The wheel's doctor, on real cases and on other people's healthy binaries."""

import json
import subprocess

from support import CACHE, PackageTest, cached_venv, make_venv, output_of, wheel

from installs import conda_env  # isort: skip

POPULAR = ["numpy==2.4.6", "scipy==1.17.1", "pandas==3.1.2", "pillow==13.0.0", "h5py==3.16.0"]


class RealCases(PackageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.ferrule = make_venv(cls.folder / "venv", wheel()) / "bin/ferrule"

    def errors(self, *targets):
        done = self.attempt(self.ferrule, "doctor", "--json", *targets)
        report = json.loads(done.stdout)
        self.assertEqual(done.returncode, int(report["errors"] > 0))
        self.assertGreater(report["files"], 0)
        return [finding for finding in report["findings"] if finding["severity"] == "error"]

    def patched_program(self, imports):
        patchelf = cached_venv("patchelf-0.17.2.4", "patchelf==0.17.2.4") / "bin/patchelf"
        names = [f"a_function_with_number_{number}" for number in range(imports)]
        library, program = self.folder / "libmany.so", self.folder / f"program-{imports}"
        sources = {
            library: "".join(f"void {name}(void) {{}}" for name in names),
            program: f"int main(void) {{ {''.join(f'{name}();' for name in names)} return 0; }}",
        }
        for file, options in [
            (library, ["-shared", "-fPIC", "-Wl,-soname,libmany.so"]),
            (program, [library, "-no-pie", "-Wl,-z,noseparate-code"]),
        ]:
            command = ["cc", "-w", "-x", "c", "-", "-x", "none", *options, "-o", file]
            subprocess.run(command, input=sources[file], text=True, check=True)
        library.rename(self.folder / f"libmany-{imports:08}.so")
        output_of(patchelf, "--replace-needed", "libmany.so", f"libmany-{imports:08}.so", program)
        output_of(patchelf, "--force-rpath", "--set-rpath", "$ORIGIN:$ORIGIN/../some.libs", program)
        return program

    def test_programs_that_patchelf_0_17_2_has_edited(self):
        """Whether it damages one depends on its size. The doctor must tell exactly which."""
        outcomes = set()
        for imports in range(5, 125, 5):
            program = self.patched_program(imports)
            crashes = self.attempt(program).returncode != 0
            kinds = [error["kind"] for error in self.errors(program)]
            self.assertEqual(kinds, ["damaged-file"] if crashes else [], imports)
            outcomes.add(crashes)
        self.assertEqual(outcomes, {True, False})

    def test_open_mpi_5_0_3_finds_an_older_ucx(self):
        (error,) = self.errors(conda_env("openmpi5-without-ucx"))
        self.assertRegex(error["summary"], r"mca_btl_uct.so was built for UCX 1.16, but gets 1.1\d")

    def test_no_false_error_in_a_conda_environment(self):
        self.assertEqual(self.errors(conda_env("openmpi5")), [])

    def test_no_false_error_in_popular_wheels(self):
        folder = CACHE / "wheels"
        pip = [cached_venv("pip", "pip>=23") / "bin/python", "-m", "pip", "download", "--quiet"]
        output_of(
            *pip,
            "--no-deps",
            "--only-binary=:all:",
            "--python-version=3.12",
            "-d",
            folder,
            *POPULAR,
        )
        wheels = list(folder.glob("*.whl"))
        self.assertGreaterEqual(len(wheels), len(POPULAR))
        self.assertEqual(self.errors(*wheels), [])

    def test_it_passes_its_own_wheel(self):
        self.call(self.ferrule, "doctor", "--strict", wheel())
