"""`import ferrule`, beside Debian's older UCX."""

import json
import shutil

from support import (
    HERE,
    ISOLATE,
    PRINT_MAPPED,
    SYSTEM_UCP,
    PackageTest,
    cached_venv,
    make_venv,
    output_of,
    site_of,
    wheel,
)

OLD_UCX = {"LD_LIBRARY_PATH": str(SYSTEM_UCP.parent)}
LOAD = "import ctypes, ferrule; ferrule.load_library()"
OPEN_BY_NAME = "import ctypes; ctypes.CDLL('libucp.so.0')"


class InVenv(PackageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.venv = make_venv(cls.folder / "venv", wheel())
        cls.prefix = site_of(cls.venv) / "ferrule"
        cls.engine = f"{cls.prefix}/lib/ferrule/libucp.so.0"

    def python(self, *lines, before=(), **variables) -> str:
        return self.call(*before, self.venv / "bin/python", "-c", "\n".join(lines), **variables)

    def assert_only_ferrule(self, output):
        self.assertIn(self.engine, output.splitlines())
        self.assertEqual([p for p in output.splitlines() if not p.startswith(str(self.prefix))], [])


class Loading(InVenv):
    def test_importing_loads_nothing(self):
        self.assertEqual(self.python("import ferrule", PRINT_MAPPED).strip(), "")

    def test_it_wins_over_the_system_and_is_not_global(self):
        is_local = "assert not hasattr(ctypes.CDLL(None), 'ucp_init_version')"
        self.assert_only_ferrule(self.python(LOAD, OPEN_BY_NAME, is_local, PRINT_MAPPED, **OLD_UCX))

    def test_threads_get_one_handle(self):
        output = self.python(
            "import sys, ferrule, concurrent.futures as futures",
            "finders = len(sys.meta_path)",
            "with futures.ThreadPoolExecutor(16) as pool:",
            "    handles = set(pool.map(lambda _: id(ferrule.load_library()), range(64)))",
            "print(len(handles), len(sys.meta_path) - finders)",
        )
        self.assertEqual(output, "1 1\n")

    def test_the_systems_can_be_asked_for(self):
        for line, variables in [
            ("ferrule.load_library(prefer_system=True)", {}),
            ("ferrule.load_library()", {"FERRULE_PYTHON": "system"}),
        ]:
            mapped = self.python("import ferrule", line, PRINT_MAPPED, **variables)
            self.assertIn(str(SYSTEM_UCP), mapped)
            self.assertNotIn(str(self.prefix), mapped)

    def test_another_ucx_is_named_and_not_mixed(self):
        renamed = shutil.copy(SYSTEM_UCP, self.folder / "libucp-0123abcd.so.0.0.0")
        for other in [SYSTEM_UCP, renamed, SYSTEM_UCP.parent / "libucs.so.0"]:
            output = self.python(
                f"import ctypes, ferrule; ctypes.CDLL('{other}')",
                "try: ferrule.load_library()",
                "except ferrule.LibraryConflictError as error: print(error)",
                PRINT_MAPPED,
            )
            self.assertIn(f"cannot load Ferrule: {other} is already", output)
            self.assertNotIn(str(self.prefix), output)

    def test_a_choice_that_comes_too_late_is_warned_of(self):
        code = f"{LOAD}; ferrule.load_library(prefer_system=True)"
        self.assertIn("too late", self.attempt(self.venv / "bin/python", "-c", code).stderr)

    def test_it_agrees_with_ferrule_run(self):
        run = [self.venv / "bin/ferrule", "run"]
        self.assert_only_ferrule(self.python(LOAD, PRINT_MAPPED, before=run))
        lines = [f"import ctypes; ctypes.CDLL('{SYSTEM_UCP.parent}/libucs.so.0')", LOAD]
        mapped = self.python(*lines, PRINT_MAPPED, before=[*run, "--ucp-only"])
        self.assertIn(self.engine, mapped)
        self.assertEqual(mapped.count("libucs.so"), 1)

    def test_python_children_load_it_and_others_are_left_alone(self):
        child = f"{OPEN_BY_NAME}; {PRINT_MAPPED}"
        spawn = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
        self.assert_only_ferrule(self.python(LOAD, spawn, **OLD_UCX))
        self.assertNotIn("libuc", self.python(LOAD, "import os; os.system('cat /proc/self/maps')"))

    def test_children_load_it_from_pythonpath_too(self):
        bare = self.folder / "bare"
        output_of(self.venv / "bin/python", "-m", "venv", "--without-pip", bare)
        child = f"{OPEN_BY_NAME}; {PRINT_MAPPED}"
        spawn = f"{LOAD}; import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
        self.assert_only_ferrule(
            self.call(bare / "bin/python", "-c", spawn, PYTHONPATH=self.prefix.parent)
        )

    def test_info_is_the_commands(self):
        printed = self.call(self.venv / "bin/ferrule", "info", "--json")
        returned = self.python("import ferrule, json; print(json.dumps(ferrule.info()))")
        self.assertEqual(json.loads(returned), json.loads(printed))
        code = "import ferrule; ferrule.info()"
        failed = self.attempt(self.venv / "bin/python", "-c", code, UCX_RNDV_THRESH="bad")
        self.assertRegex(failed.stderr, "RuntimeError: ferrule info failed: .*UCX_RNDV_THRESH")


class Downstream(InVenv):
    """An extension with no run path, which could find the system's headers and libraries."""

    def check_extension(self, folder):
        lines = [LOAD, "import extension", "assert extension.echo(b'hello') == (22, b'hello')"]
        output = self.python(*lines, PRINT_MAPPED, before=[ISOLATE], PYTHONPATH=folder, **OLD_UCX)
        self.assert_only_ferrule(output)

    def test_built_with_the_packages_folders(self):
        include, libraries = self.python(
            "import ferrule; print(ferrule.get_include(), ferrule.get_library_dir(), sep='\\n')"
        ).splitlines()
        python_headers = self.python("import sysconfig; print(sysconfig.get_path('include'))")
        folder = self.folder / "by-hand"
        folder.mkdir()
        flags = [
            "-shared",
            "-fPIC",
            f"-I{include}",
            f"-I{python_headers.strip()}",
            f"-L{libraries}",
        ]
        source = HERE / "extension/extension.c"
        self.call("cc", source, *flags, "-lucp", "-o", folder / "extension.so", **OLD_UCX)
        self.check_extension(folder)

    def test_built_by_pip_through_the_cmake_entry_point(self):
        folder = self.folder / "by-pip"
        builder = make_venv(self.folder / "builder", wheel(), "scikit-build-core>=0.11")
        pip = [cached_venv("pip", "pip>=23") / "bin/python", "-m", "pip"]
        install = ["install", "--quiet", "--no-build-isolation", "--target", folder]
        output_of(*pip, "--python", builder / "bin/python", *install, HERE / "extension")
        self.check_extension(folder)
