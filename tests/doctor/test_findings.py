"""For each kind of finding: a healthy fixture that runs, and its broken twin that really fails."""

import os
import platform
import shutil
import struct
import subprocess
import sys
import unittest
import zipfile

from support import LIBRARIES, PLAIN_BUILD, RPATH, DoctorTest, run_path

READS_CODE = unittest.skipUnless(platform.machine() == "x86_64", "only x86-64 code is read")
CALL = "int base_call(void); int main(void) { return base_call(); }"
BASE = "int base_call(void) { return 0; }"
OPEN = """
    #include <dlfcn.h>
    int main(void) {
        void *core = dlopen("%s", %s);
        return !core || ((int (*)())dlsym(core, "go"))();
    }
"""
PT_LOAD, PT_DYNAMIC, PT_GNU_STACK, READ_ONLY = 1, 2, 0x6474E551, 4


def cover_dynamic_section(path):
    """Turns a later header into a read-only segment on the dynamic section's page."""
    data = bytearray(path.read_bytes())
    (start,), (count,) = struct.unpack_from("<Q", data, 32), struct.unpack_from("<H", data, 56)
    headers = {
        struct.unpack_from("<I", data, at)[0]: at for at in range(start, start + 56 * count, 56)
    }
    offset, address = struct.unpack_from("<2Q", data, headers[PT_DYNAMIC] + 8)
    (size,) = struct.unpack_from("<Q", data, headers[PT_DYNAMIC] + 32)
    covering = (PT_LOAD, READ_ONLY, offset, address, address, size, size, 4096)
    struct.pack_into("<2I6Q", data, headers[PT_GNU_STACK], *covering)
    path.write_bytes(data)


class Files(DoctorTest):
    def test_a_dynamic_section_that_is_not_writable(self):
        app = self.program("app", "int main(void) { return 0; }", "-no-pie")
        self.assert_healthy(app)
        cover_dynamic_section(app)
        finding = self.assert_broken("damaged-file", "error", app)
        self.assertIn("no longer mapped writable", finding["summary"])

    def test_a_library_that_is_cut_short(self):
        base = self.library("libbase.so.1", BASE)
        app = self.program("app", CALL, base, run_path("$ORIGIN"))
        self.assert_healthy(app)
        base.write_bytes(base.read_bytes()[:5000])
        finding = self.assert_broken("damaged-file", "error", app)
        self.assertEqual(finding["chain"], [str(app), str(base)])

    def test_a_run_path_that_misses_a_nearby_library(self):
        base = self.library("lib64/libbase.so.1", BASE)
        app = self.program("bin/app", CALL, base, run_path("$ORIGIN/../absent", "$ORIGIN/../lib64"))
        self.assert_healthy(app)
        self.program("bin/app", CALL, base, run_path("$ORIGIN/../lib"))
        for target in [app, self.folder]:
            finding = self.assert_broken("missing-library", "error", target, app)
            self.assertIn("$ORIGIN/../lib, which does not exist", finding["why"])
            self.assertIn(str(base), finding["why"])
            self.assertIn("'$ORIGIN/../lib64'", finding["cure"])

    def test_hard_links_have_their_own_origins(self):
        base = self.library("good/lib/libbase.so.1", BASE)
        good = self.program("good/app", CALL, base, run_path("$ORIGIN/lib"))
        self.assert_healthy(self.folder, good)
        (self.folder / "other").mkdir()
        os.link(good, self.folder / "other/app")
        self.assert_broken("missing-library", "error", self.folder, self.folder / "other/app")

    def test_a_view_made_of_symbolic_links(self):
        base = self.library("one/libbase.so.1", BASE)
        top = self.library("two/libtop.so.1", CALL, base, run_path("$ORIGIN"))
        view = self.folder / "view"
        view.mkdir()
        for file in [base, top]:
            (view / file.name).symlink_to(file)
        load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('view/libtop.so.1')"]
        for target in [view, view / top.name]:
            self.assert_healthy(target, *load)
        (view / base.name).unlink()
        self.assert_broken("missing-library", "error", view / top.name, *load)
        self.assert_broken("missing-library", "warning", view, *load)

    def test_a_library_with_no_sound_header_is_not_passed_over(self):
        whole = self.library("libcut.so.1", BASE).read_bytes()
        (self.folder / "libcut.so.1").write_bytes(whole[:40])
        (self.folder / "libempty.so").touch()
        kinds = [finding["kind"] for finding in self.doctor(self.folder)["findings"]]
        self.assertEqual(kinds, ["damaged-file"] * 2)

    def test_repeats_are_folded(self):
        base = self.library("libbase.so.1", BASE)
        apps = [self.program(f"app{number}", CALL, base) for number in range(3)]
        base.unlink()
        finding = self.assert_broken("missing-library", "error", self.folder, apps[0])
        self.assertEqual([finding["file"], *finding["also"]], [str(app) for app in apps])

    def test_a_plugin_whose_driver_is_absent_is_only_a_note(self):
        driver = self.library("libgdrapi.so.99", BASE)
        self.library("plugin.so", "int base_call(void); int go() { return base_call(); }", driver)
        driver.unlink()
        report = self.doctor("--strict", self.folder)
        self.assertEqual((report["status"], report["notes"], report["warnings"]), (0, 1, 0))

    def test_a_wheel_whose_run_path_misses_its_own_library(self):
        base = self.library("tree/pkg.libs/libbase.so.1", BASE)
        source = "int base_call(void); int PyInit_ext(void) { return base_call(); }"
        wheel = self.folder / "pkg-1-py3-none-any.whl"
        load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('tree/pkg/ext.so')"]

        def build(folder):
            extension = self.library("tree/pkg/ext.so", source, base, run_path(folder))
            with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
                for file in [base, extension]:
                    archive.write(file, file.relative_to(self.folder / "tree"))

        build("$ORIGIN/../pkg.libs")
        self.assert_healthy(wheel, *load)
        build("$ORIGIN/../pkg-libs")
        finding = self.assert_broken("missing-library", "error", wheel, *load)
        self.assertEqual(finding["file"], f"{wheel}/pkg/ext.so")


class Symbols(DoctorTest):
    def test_a_symbol_from_a_newer_release(self):
        base = self.library("libbase.so.1", BASE + "int base_old;")
        top = self.library("libtop.so.1", CALL.replace("main", "top"), base, run_path("$ORIGIN"))
        app = self.program("app", "int main() { return top(); }", top, run_path("$ORIGIN"))
        self.assert_healthy(app)
        self.library("libbase.so.1", "int base_old;")
        for target in [app, top]:
            finding = self.assert_broken("missing-symbol", "error", target, app)
            self.assertEqual(
                finding["summary"], "libtop.so.1 needs base_call, which libbase.so.1 lacks"
            )

    def test_a_variable_that_the_program_copies(self):
        base = self.library("libbase.so.1", "int base_value;")
        source = "extern int base_value; int main(void) { return base_value; }"
        app = self.program("app", source, "-no-pie", "-fno-pie", base, run_path("$ORIGIN"))
        self.assert_healthy(app)
        self.library("libbase.so.1", BASE)
        self.assert_broken("missing-symbol", "error", app)

    def test_a_symbol_that_only_another_release_nearby_has(self):
        old = self.library("libbase.so.1", BASE)
        plugin = self.library("plugin.so", CALL, old, run_path("$ORIGIN"))
        load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('./plugin.so')"]
        self.library("libbase.so.2", BASE)
        self.assert_healthy(plugin, *load)
        self.library("libbase.so.1", "int base_old;")
        self.assert_broken("missing-symbol", "warning", plugin, *load)

    def test_a_python_extension_that_forgot_a_library(self):
        self.library("ext.so", "int helper(void); int PyInit_ext(void) { return helper(); }")
        load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('./ext.so')"]
        self.assert_broken("missing-symbol", "warning", self.folder, *load)

    def test_a_plugin_with_an_undefined_symbol_is_found_wherever_it_is(self):
        source = "int nowhere(void); int go(void) { return nowhere(); }"
        for name in ["plugin.so", "addon.node"]:
            with self.subTest(name):
                plugin = self.library(f"{name}.d/deep/{name}", source)
                plugin.chmod(0o644)
                wheel = self.folder / "a.whl"
                with zipfile.ZipFile(wheel, "w") as archive:
                    archive.write(plugin, f"a/{name}")
                load = [sys.executable, "-c", f"import ctypes; ctypes.CDLL('{plugin}')"]
                for target in [plugin, plugin.parents[1], wheel]:
                    finding = self.assert_broken("missing-symbol", "warning", target, *load)
                    self.assertIn("needs nowhere", finding["summary"])

    def test_a_plugin_whose_own_library_has_an_undefined_symbol(self):
        base = self.library("libbase.so.1", "int base_call(void) { return nowhere(); }")
        self.library("plugin.so", "int go() { return base_call(); }", base, run_path("$ORIGIN"))
        load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('./plugin.so')"]
        finding = self.assert_broken("missing-symbol", "warning", self.folder, *load)
        self.assertEqual(finding["file"], str(base))

    def test_a_plugin_that_forgot_the_library_beside_it(self):
        self.library("libbase.so.1", BASE)
        plugin = self.library("plugin.so", "int go() { return base_call(); }")
        load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('./plugin.so')"]
        for target in [plugin, self.folder]:
            self.assert_broken("missing-symbol", "warning", target, *load)

    def test_the_modules_of_a_host_that_is_elsewhere_make_one_finding(self):
        for name in "abc":
            self.library(f"{name}.so", f"int go() {{ return {name}_help() + host_start(); }}")
        (finding,) = self.doctor(self.folder)["findings"]
        self.assertEqual(len(finding["also"]), 2)

    def test_a_plugin_is_blamed_on_the_nearest_host(self):
        host = "int core_help(void) { return 0; } int go(void) { return !dlopen(0, 2); }"
        self.library("first/libother.so.1", host)
        self.library("second/libcore.so.1", host)
        self.library("second/modules/plugin.so", "int start(void) { return core_help(); }")
        (finding,) = self.doctor(self.folder)["findings"]
        self.assertIn("from libcore.so.1 without linking it", finding["summary"])

    def test_a_weak_symbol_may_be_missing(self):
        source = "__attribute__((weak)) int absent(void); int main() { return absent ? 1 : 0; }"
        self.assert_healthy(self.program("app", source))

    def test_a_symbol_version_from_a_newer_release(self):
        def build(script):
            (self.folder / "versions").write_text(script)
            return self.library("libbase.so.1", BASE, "-Wl,--version-script=versions")

        app = self.program("app", CALL, build("V1 {}; V2 { base_call; } V1;"), run_path("$ORIGIN"))
        self.assert_healthy(app)
        build("V1 { base_call; };")
        self.assertIn("V2", self.assert_broken("missing-version", "error", app)["summary"])
        build("V1 { base_call; }; V2 {} V1;")
        self.assertIn("base_call@V2", self.assert_broken("missing-symbol", "error", app)["summary"])

    @READS_CODE
    def test_an_under_linked_plugin(self):
        core = self.library(
            "libcore.so.1",
            """#include <dlfcn.h>
               int core_help(void) { return 0; }
               int go(void) { return !dlopen("./plugin.so", RTLD_NOW); }""",
        )
        source = "int core_help(void); int start(void) { return core_help(); }"
        app = self.program("app", OPEN % ("./libcore.so.1", "RTLD_NOW"))
        self.library("plugin.so", source, core, run_path("$ORIGIN"))
        self.assert_healthy(self.folder, app)

        plugin = self.library("plugin.so", source)
        for target in [self.folder, plugin]:
            finding = self.assert_broken("under-linked", "error", target, app)
            self.assertIn("Link the plug-in with libcore.so.1", finding["cure"])

        self.program("app", OPEN % ("./libcore.so.1", "RTLD_NOW | RTLD_GLOBAL"))
        self.assertEqual(self.execute(app).returncode, 0)
        report = self.doctor(self.folder)
        self.assertEqual((report["errors"], report["warnings"]), (0, 1))

    def test_a_plugin_may_use_its_programs_symbols(self):
        self.library("plugin.so", "int help(void); int go(void) { return help(); }")
        source = "int help(void) { return 0; }" + OPEN % ("./plugin.so", "RTLD_NOW")
        self.assert_healthy(self.folder, self.program("app", source, "-rdynamic"))


class Copies(DoctorTest):
    def test_a_shipped_library_that_is_shadowed(self):
        base = self.library("tree/lib/libbase.so.1", BASE)
        app = self.program("tree/app", CALL, base, run_path("$ORIGIN/lib"))
        self.library("system/libbase.so.1", BASE.replace("0", "1"))
        self.assert_healthy(app)
        for target in [app, self.folder / "tree"]:
            finding = self.assert_broken(
                "shadowed-library", "warning", target, app, LD_LIBRARY_PATH="system"
            )
            self.assertIn("LD_LIBRARY_PATH", finding["why"])
        self.program("tree/app", CALL, base, run_path("$ORIGIN/lib"), RPATH)
        self.assert_healthy(app, LD_LIBRARY_PATH="system")

    @PLAIN_BUILD
    def test_the_copy_that_was_meant_is_the_nearest_and_never_ferrules(self):
        (self.folder / "tree/a").mkdir(parents=True)
        shutil.copy(LIBRARIES / "libucp.so.0", self.folder / "tree/a")
        self.library("tree/b/libucp.so.0", BASE + "int b;")
        own = self.library("tree/c/lib/libucp.so.0", BASE)
        self.library("system/libucp.so.0", BASE.replace("0", "1"))
        app = self.program("tree/c/bin/app", CALL, own)
        tree, wrong = self.folder / "tree", {"LD_LIBRARY_PATH": "system"}
        finding = self.assert_broken("shadowed-library", "warning", tree, app, **wrong)
        self.assertEqual(finding["summary"], f"{own} is shadowed by another copy")

        self.library("system/libucp.so.0", "int base_old;")
        finding = self.assert_broken("missing-symbol", "error", tree, app, **wrong)
        self.assertIn(f"Make {own} win", finding["cure"])

        shutil.rmtree(tree / "b")
        own.unlink()
        (finding,) = self.doctor(tree, **wrong)["findings"]
        self.assertEqual(finding["kind"], "missing-symbol")
        self.assertNotIn("tree/a", finding["cure"])

    def test_a_folder_named_like_ferrules_is_not_taken_for_it(self):
        own = self.library("tree/libucp.so.0", BASE)
        self.library("var/lib/ferrule/libucp.so.0", BASE.replace("0", "1"))
        app = self.program("tree/app", CALL, own, run_path("$ORIGIN"))
        self.assert_broken("shadowed-library", "warning", app, LD_LIBRARY_PATH="var/lib/ferrule")

    def test_a_family_from_two_installations(self):
        new = self.library("new/libfam_base.so.0", "int layout = 2;")
        source = "extern int layout; int top(void) { return layout != 2; }"
        top = self.library("new/libfam_top.so.0", source, new, run_path("$ORIGIN"))
        self.library("old/libfam_base.so.0", "int layout = 1;")
        main = "int main(void) { return top(); }"
        app = self.program("app", main, new, top, run_path("$ORIGIN/new", "$ORIGIN/old"))
        self.assert_healthy(app)
        self.program("app", main, new, top, run_path("$ORIGIN/old", "$ORIGIN/new"))
        finding = self.assert_broken("split-family", "warning", app)
        self.assertIn("which app had loaded first", finding["why"])

    def build_twins(self, vendored_name):
        source = "static int state; void set(void) { state = 1; } int get(void) { return state; }"
        base = self.library("libbase.so.1", source)
        vendored = self.library(vendored_name, source + "int own(void) { return state; }")
        user = self.library(
            "libuser.so", "int check(void) { return !own(); }", vendored, run_path("$ORIGIN")
        )
        main = """int main(int count) {
            set();
            if (count > 1) puts(""), fflush(0), getchar();
            return check();
        }"""
        return self.program("app", main, base, user, run_path("$ORIGIN"))

    def test_a_renamed_twin(self):
        self.assert_healthy(self.build_twins("libbase.so.1"))
        app = self.build_twins("libbase-0123abcd.so.1.0.0")
        self.assertIn("libbase.so.1", self.assert_broken("two-copies", "warning", app)["summary"])

    def examine_running(self, app, meanwhile=lambda: None):
        with subprocess.Popen(
            [app, "wait"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process:
            process.stdout.readline()
            meanwhile()
            report = self.doctor("--strict", "--tree", "--pid", str(process.pid))
        self.assertEqual(report["trees"][0]["file"], str(app))
        return [finding["kind"] for finding in report["findings"]]

    def test_a_running_process(self):
        app = self.build_twins("libbase.so.1")
        self.assertEqual(self.examine_running(app), [])
        base = self.folder / "libbase.so.1"
        self.assertEqual(self.examine_running(app, base.unlink), ["replaced-file"])
        app = self.build_twins("libbase-0123abcd.so.1.0.0")
        self.assertEqual(self.examine_running(app), ["two-copies"])


class Ucx(DoctorTest):
    """One soname, an array whose entries change size, and a client that walks it inline."""

    ENTRY = "struct entry { int (*call)(void); long padding[%d]; };"

    def build_library(self, minor, optimise, tells=True):
        body = f"*a = 1; *b = {minor}; *c = 1;" if tells else ""
        return self.library(
            "lib/libucp.so.0",
            self.ENTRY % (1 if minor >= 16 else 2)
            + f"""static int fine(void) {{ return 0; }}
                  static struct entry entries[] = {{{{fine}}, {{fine}}}};
                  void *uct_worker_entries(void) {{ return entries; }}
                  int ucp_init_version(unsigned a, unsigned b) {{ return 0; }}
                  void ucp_get_version(unsigned *a, unsigned *b, unsigned *c) {{ {body} }}""",
            optimise,
        )

    def build_client(self, start, *options):
        source = (
            self.ENTRY % 1
            + "struct entry *uct_worker_entries(void);"
            + f"int main() {{ {start}; return uct_worker_entries()[1].call(); }}"
        )
        return self.program(
            "bin/app", source, "lib/libucp.so.0", run_path("$ORIGIN/../lib"), *options
        )

    @READS_CODE
    def test_from_the_constants_in_the_code(self):
        for options in [
            ["-O2"],
            ["-O0"],
            ["-O2", "-fno-plt"],
            ["-O2", "-fcf-protection", "-Wl,-z,ibtplt"],
        ]:
            with self.subTest(options):
                self.build_library(22, options[0])
                app = self.build_client("ucp_init_version(1, 16)", *options)
                self.assert_healthy(app)
                self.build_library(13, options[0])
                finding = self.assert_broken("older-ucx", "error", app)
                self.assertEqual(finding["summary"], "app was built for UCX 1.16, but gets 1.13")

    def test_from_condas_records(self):
        def record(name, text):
            (self.folder / "conda-meta").mkdir(exist_ok=True)
            (self.folder / f"conda-meta/{name}.json").write_text(text)

        record("client", '{"constrains": ["ucx >=1.16.0,<1.17"], "files": ["bin/app"]}')
        record("ucx", '{"files": ["lib/libucp.so.0"], "version": "1.16.0"}')
        self.build_library(16, "-O2")
        app = self.build_client("")
        self.assert_healthy(self.folder, app)
        record("ucx", '{"files": ["lib/libucp.so.0"], "version": "1.15.0"}')
        self.build_library(15, "-O2")
        finding = self.assert_broken("older-ucx", "error", self.folder, app)
        self.assertIn("client.json", finding["why"])

        # Neither the layout of a record nor a damaged neighbour makes a difference.
        self.build_library(14, "-O2", tells=False)
        record("ucx", r'{"a":{"version": "9.9"},"files":["lib\/libucp.so.0"],"version":"1.14.0"}')
        record("client", '{"depends":[7,"ucx >=1.17"],"files":[null,"bin/app"]}')
        record("cut", '{"version": "1.99", "files": ["lib/libucp.so.0"')
        record("empty", "")
        finding = self.assert_broken("older-ucx", "error", self.folder, app)
        self.assertEqual(finding["summary"], "app was built for UCX 1.17, but gets 1.14")


class Unloading(DoctorTest):
    PATCHER = """
        #include <dlfcn.h>
        #include <string.h>
        #include <sys/mman.h>
        static int hook(void) { return 0; }
        int patch(void) {
            char *at = %s;
            void *to = hook;
            if (mprotect((void *)((long)at & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC))
                return 1;
            memcpy(at, "\\x48\\xb8........\\xff\\xe0", 12);
            memcpy(at + 2, &to, 8);
            return 0;
        }
    """
    HOST = """
        #include <dlfcn.h>
        int main(void) {
            void *plugin = dlopen("./plugin.so", RTLD_NOW);
            return ((int (*)())dlsym(plugin, "go"))() || dlclose(plugin) || madvise(0, 0, 0);
        }
    """

    @READS_CODE
    def test_a_plugin_that_reaches_a_patcher(self):
        app = self.program("app", self.HOST)
        for address in ['dlsym(0, "madvise")', "(char *)madvise"]:
            patcher = self.library("libpatch.so.1", self.PATCHER % address)
            parts = ["plugin.so", "int go(void) { return patch(); }", patcher, run_path("$ORIGIN")]
            self.library(*parts, "-Wl,-z,nodelete")
            self.assert_healthy(self.folder, app)
            plugin = self.library(*parts)
            for target in [plugin, self.folder]:
                finding = self.assert_broken("unloadable-patcher", "warning", target, app)
                self.assertEqual(finding["chain"], [str(plugin), str(patcher)])
