"""Both ways of switching to Ferrule, on miniature wheels that bundle a renamed UCX."""

import json
import os
import shutil
import sys
from pathlib import Path

from support import BUILD, COMPANIONS, FERRULE, FOREIGN, HERE, LIBDIR, PROBE, CommandTest

ROOT = HERE.parents[1]
RUN = [FERRULE, "run"]
STEMS = ["libucp", "libucs", "libuct", "libucm", "libucs_signal"]
HASHED = "-0123abcd.so.0.0.0"
ENDINGS = [HASHED, "-0123abcd.so", "-nixl.so.0", "-nixl-89abcdef.so.0.0.0"]
FERRULES = {str(LIBDIR / name) for name in ["libucp.so.0", *COMPANIONS]}
DEEP = os.RTLD_NOW | os.RTLD_DEEPBIND

# Each script ends with the client loaded, and this asks it what it is running on.
REPORT = """
version = ctypes.CDLL("libclient.so", os.RTLD_NOLOAD).client_version
version.restype = ctypes.c_char_p
mapped = [line.split(None, 5)[5].strip() for line in open("/proc/self/maps") if "/libuc" in line]
print(json.dumps([version().decode(), mapped]))
"""


class WheelTest(CommandTest):
    def link(self, path, source, *options) -> Path:
        path = self.folder / path
        path.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-D_GNU_SOURCE", f"-I{ROOT}/include", "-Wl,--no-as-needed,--disable-new-dtags"]
        self.call(os.environ["CC"], HERE / source, "-o", path, *flags, *options, "-ldl")
        return path

    def library(self, path, source, *options) -> Path:
        soname = f"-Wl,-soname,{Path(path).name}"
        return self.link(path, source, "-shared", "-fPIC", soname, *options)

    def bundle(self, folder="wheel.libs", ending=HASHED, stems=STEMS) -> list[Path]:
        return [self.library(f"{folder}/{stem}{ending}", "bundled.c") for stem in stems]

    def client(self, ucx, *options) -> Path:
        run_path = f"-Wl,-rpath,$ORIGIN/../{ucx[0].parent.relative_to(self.folder)}"
        return self.library("plugins/libclient.so", "wheel_part.c", *ucx, run_path, *options)

    def host(self, *options) -> Path:
        return self.library("wheel/libhost.so", "wheel_part.c", "-DHOST", *options)


class BothWays:
    """`command` and `first_line` put the interpreter on Ferrule."""

    def python(self, *lines, **options):
        script = "\n".join(["import ctypes, json, os, sys", self.first_line, *lines])
        return self.call(*self.command, sys.executable, "-B", "-c", script, **options)

    def assert_client_on_ferrule(self, *lines, **variables):
        result = self.python(*lines, REPORT, **variables)
        version, mapped = json.loads(result.stdout)
        self.assertEqual((version, set(mapped), result.stderr), ("1.22.0", FERRULES, ""))

    def test_every_style_of_name(self):
        for ending in ENDINGS:
            client = self.client(self.bundle(f"with{ending}", ending))
            for flags in [os.RTLD_NOW, DEEP]:
                with self.subTest(ending=ending, flags=flags):
                    self.assert_client_on_ferrule(f"ctypes.CDLL('{client}', {flags})")

    def test_a_bundle_that_has_been_deleted(self):
        client = self.client(self.bundle())
        shutil.rmtree(self.folder / "wheel.libs")
        self.assert_client_on_ferrule(f"ctypes.CDLL('{client}')")

    def test_through_other_libraries_and_each_kind_of_search(self):
        client = self.client(self.bundle())
        for name, options, variables in [
            ("RPATH", ["-Wl,-rpath,/absent:$ORIGIN/../plugins"], {}),
            ("RUNPATH", ["-Wl,--enable-new-dtags,-rpath,${ORIGIN}/../plugins"], {}),
            ("LD_LIBRARY_PATH", [], {"LD_LIBRARY_PATH": f"/absent:{client.parent}"}),
        ]:
            with self.subTest(name):
                host = self.host(client, *options)
                self.assert_client_on_ferrule(f"ctypes.CDLL('{host}', {DEEP})", **variables)

    def test_through_an_inherited_run_path_and_a_circle(self):
        client = self.client(self.bundle())
        middle = self.library("middle/libmiddle.so", "unrelated.c", self.host(), client)
        host = self.host(middle, "-Wl,-rpath,$ORIGIN/../middle:$ORIGIN/../plugins")
        self.assert_client_on_ferrule(f"ctypes.CDLL('{host}')")

    def test_an_extension_module(self):
        client = self.client(self.bundle())
        self.library("wheel/extension.so", "unrelated.c", client, "-Wl,-rpath,$ORIGIN/../plugins")
        self.assert_client_on_ferrule(
            f"sys.setdlopenflags({DEEP})",
            "try: import wheel.extension",
            "except ImportError as error: assert 'PyInit_extension' in str(error), error",
        )

    def test_a_plugin_that_native_code_opens_unseen(self):
        client = self.client(self.bundle())
        host = self.host("-Wl,-rpath,$ORIGIN/../wheel.libs")
        self.assert_client_on_ferrule(
            f"assert ctypes.CDLL('{host}', {DEEP}).open_plugin(b'{client}', {DEEP})"
        )

    def test_what_cannot_be_foreseen_is_reported_first_and_the_advice_works(self):
        (engine,) = self.bundle("far/away", stems=["libucp"])
        client = self.client([engine])
        line = f"assert ctypes.CDLL('{self.host()}', {DEEP}).open_plugin(b'{client}', {DEEP})"
        warning, started = self.python(line, "import zlib, _json").stderr.splitlines()
        self.assertRegex(warning, f"WARNING: .*far/away/{engine.name} .*LD_LIBRARY_PATH")
        self.assertEqual(started, "the bundled UCX has started")
        self.assert_client_on_ferrule(line, LD_LIBRARY_PATH=engine.parent)

    def test_a_second_copy_under_the_usual_name_is_reported(self):
        other = FOREIGN / "libucp.so.0"
        line = f"assert ctypes.CDLL('{self.host()}', {DEEP}).open_plugin(b'{other}', {DEEP})"
        self.assertIn(f"WARNING: UCX's {other} was loaded", self.python(line).stderr)

    def test_two_wheels_in_a_program_that_closes_its_descriptors(self):
        other = self.bundle("other.libs", "-other.so.0", ["libucp"])
        first = self.host(*other, "-Wl,-rpath,$ORIGIN/../other.libs")
        client = self.client(self.bundle())
        self.assert_client_on_ferrule(
            f"ctypes.CDLL('{first}'); os.closerange(3, 100); ctypes.CDLL('{client}', {DEEP})"
        )

    def test_threads_that_open_it_together(self):
        client = self.client(self.bundle())
        self.assert_client_on_ferrule(
            "from concurrent.futures import ThreadPoolExecutor",
            f"list(ThreadPoolExecutor(8).map(ctypes.CDLL, ['{client}'] * 8))",
        )

    def test_many_folders_are_each_listed_once(self):
        """Module systems give hundreds, on file systems where a listing is slow."""
        folders = [self.folder / f"package{i}" for i in range(300)]
        for folder in folders:
            folder.mkdir()
        host = self.host("-Wl,-rpath," + ":".join(map(str, folders[:150])))
        copies = [shutil.copy(host, self.folder / f"libhost{i}.so") for i in range(3)]
        result = self.python(
            f"ctypes.CDLL('{host}'); libc = ctypes.CDLL(None)",
            "watcher = libc.inotify_init1(os.O_NONBLOCK); IN_ACCESS = 1",
            "for name in [f'package{i}' for i in range(300)]:",
            "    assert libc.inotify_add_watch(watcher, name.encode(), IN_ACCESS) > 0",
            *(f"ctypes.CDLL('{copy}')" for copy in copies),
            "print(libc.read(watcher, ctypes.create_string_buffer(4096), 4096))",
            LD_LIBRARY_PATH=":".join(map(str, folders[150:])),
        )
        self.assertEqual(result.stdout, "-1\n")

    def test_the_stack_does_not_become_executable(self):
        client = self.client(self.bundle())
        maps = self.python(f"ctypes.CDLL('{client}')", "print(open('/proc/self/maps').read())")
        self.assertRegex(maps.stdout, r"rw-p .*\[stack\]")

    def test_a_damaged_library_gets_the_loaders_own_error(self):
        whole = self.client(self.bundle()).read_bytes()
        damaged = {"empty": b"", "text": b"text\n" * 99, "cut": whole[:200]}
        damaged["headers-far-away"] = whole[:32] + b"\xff" * 8 + whole[40:]
        damaged["countless-headers"] = whole[:56] + b"\xff\xff" + whole[58:]
        for name, content in damaged.items():
            with self.subTest(name):
                (self.folder / name).write_bytes(content)
                result = self.python(f"ctypes.CDLL('./{name}')", status=1)
                self.assertIn(f"OSError: ./{name}: ", result.stderr)


class UnderFerruleRun(BothWays, WheelTest):
    command, first_line = RUN, ""

    def test_a_plugin_far_from_its_host(self):
        client = self.client(self.bundle("far/away"))
        host = self.host("-Wl,-rpath,$ORIGIN/../plugins")
        for name in [client, client.name, "$ORIGIN/../plugins/libclient.so"]:
            with self.subTest(name):
                self.assert_client_on_ferrule(
                    f"assert ctypes.CDLL('{host}').open_plugin(b'{name}', {DEEP})"
                )

    def test_a_child_that_was_forked_while_other_threads_opened_libraries(self):
        forker = self.link("forker", "forker.c", "-pthread")
        for before in [[], RUN]:
            self.call(*before, forker, FOREIGN / "libunrelated.so.0", status=0)

    def test_ucp_only_keeps_the_other_bundled_libraries(self):
        ucx = self.bundle()
        report = self.report(*RUN, "--ucp-only", PROBE, self.client(ucx))
        self.assertEqual(report.ucx_files & set(ucx), set(ucx[1:]))

    def test_a_program_that_is_linked_to_it(self):
        run_path = "-Wl,-rpath,$ORIGIN/wheel.libs"
        program = self.link("program", "probe.c", *self.bundle(), run_path)
        self.assertEqual(self.report(program).version, "bundled")
        usual = self.report(*RUN, PROBE).variables["LD_PRELOAD"]
        for shell in [[], ["sh", "-c", '"$@"; true', "sh"]]:
            self.assertEqual(self.call(*RUN, *shell, program).stderr, "")
            for file in self.folder.glob("*.report"):
                file.unlink()
            report = self.report(*RUN, *shell, program, FOREIGN / "libunrelated.so.0")
            self.assert_on_ferrule(report)
            self.assertIn(FOREIGN / "libunrelated.so.0", report.mapped)
            self.assertEqual(report.variables["LD_PRELOAD"], usual)

    def test_a_restarted_program_that_closes_its_descriptors(self):
        other = self.bundle("other.libs", "-other.so.0")
        program = self.link("program", "daemon.c", *other, "-Wl,-rpath,$ORIGIN/other.libs")
        client = self.client(self.bundle(stems=["libucp"]))
        self.assertEqual(self.call(*RUN, program, client).stderr, "")

    def test_a_program_that_no_alias_can_serve_starts_once_and_is_reported(self):
        engine = self.link(f"libucp{HASHED}", "bundled.c", "-shared", "-fPIC")  # needed by path
        result = self.call(*RUN, self.link("program", "probe.c", engine))
        self.assertEqual(result.stderr.count(f"WARNING: UCX's {engine}"), 1)
        self.assertEqual(result.stderr.count("has started"), 1)


class AfterLoadLibrary(BothWays, WheelTest):
    command = []
    first_line = "import ferrule; ferrule.load_library()"

    def setUp(self):
        """The package as a wheel has it, in the folder where the interpreter starts."""
        super().setUp()
        package = shutil.copytree(ROOT / "python/ferrule", self.folder / "ferrule")
        for name in ["bin", "lib"]:
            (package / name).symlink_to(BUILD / name)

    def test_a_wheel_that_was_imported_first_but_has_not_opened_its_plugin(self):
        client = self.client(self.bundle("far/away"))
        host = self.host("-Wl,-rpath,$ORIGIN/../far/away")
        self.first_line = f"host = ctypes.CDLL('{host}'); {self.first_line}"
        self.assert_client_on_ferrule(f"assert host.open_plugin(b'{client}', {DEEP})")

    def test_an_installed_wheel_that_only_another_ones_native_code_opens(self):
        client = self.client(self.bundle("site/wheel.libs"))
        self.assert_client_on_ferrule(
            f"assert ctypes.CDLL('{self.host()}').open_plugin(b'{client}', {DEEP})",
            PYTHONPATH=self.folder / "site",
        )

    def test_a_copy_that_is_already_loaded_is_refused(self):
        for ending in ENDINGS:
            for library in self.bundle(ending=ending):
                with self.subTest(library.name):
                    self.first_line = f"ctypes.CDLL('{library}'); import ferrule"
                    result = self.python("ferrule.load_library()", status=1)
                    self.assertIn(f"ConflictError: cannot load Ferrule: {library}", result.stderr)

    def test_opening_a_copy_by_its_path_is_refused(self):
        (engine,) = self.bundle(stems=["libucp"])
        self.python(f"ctypes.CDLL('{LIBDIR}/libucp.so.0')")
        result = self.python(f"ctypes.CDLL('{engine}')", status=1)
        self.assertIn(f"OSError: {engine} is UCX's", result.stderr)
        self.assertNotIn("has started", result.stderr)

    def test_a_handle_can_be_had_for_a_copy_that_got_in(self):
        """threadpoolctl asks for one for each library that it finds loaded."""
        other = FOREIGN / "libucp.so.0"
        self.python(
            f"assert ctypes.CDLL('{self.host()}').open_plugin(b'{other}', {DEEP})",
            f"found = ctypes.CDLL('{other}', mode=os.RTLD_NOLOAD)",
            f"ctypes.CDLL('{other}', handle=found._handle).ucp_get_version_string",
        )

    def test_every_way_of_calling_ctypes(self):
        client = self.client(self.bundle())
        for call in [
            f"CDLL(name='{client}', use_errno=True)",
            f"PyDLL(b'{client}')",
            f"cdll.LoadLibrary(__import__('pathlib').Path('{client}'))",
        ]:
            with self.subTest(call):
                self.assert_client_on_ferrule(f"ctypes.CDLL(None); ctypes.{call}")

    def test_no_audit_hook_is_added(self):
        """It would be called for each id(), and make deepcopy() take nearly twice as long."""
        self.first_line = f"sys.addaudithook(lambda event, _: print(event)); {self.first_line}"
        events = self.python().stdout.split()
        self.assertIn("ctypes.dlopen", events)
        self.assertNotIn("sys.addaudithook", events)

    def test_under_ferrule_run_that_path_still_leads_to_ferrule(self):
        ucx = self.bundle()
        self.command = RUN
        self.assert_client_on_ferrule(f"ctypes.CDLL('{ucx[0]}'); ctypes.CDLL('{self.client(ucx)}')")

    def test_a_preferred_system_ucx_leaves_the_wheel_its_own(self):
        client = self.client(self.bundle(stems=["libucp"]))
        self.first_line = "import ferrule; ferrule.load_library(prefer_system=True)"
        result = self.python(f"ctypes.CDLL('{client}')", REPORT, LD_LIBRARY_PATH=FOREIGN)
        self.assertEqual(json.loads(result.stdout)[0], "bundled")
