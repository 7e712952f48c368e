"""`ferrule info`."""

import json
import re

from support import FERRULE, FOREIGN, ISOLATE, LIBDIR, VERSION, CommandTest


class Info(CommandTest):
    def info(self, *options, **variables) -> str:
        return self.call(FERRULE, "info", *options, **variables).stdout

    def test_summary(self):
        text = self.info(UCX_TLS="self,tcp")
        self.assertIn(f"Ferrule {VERSION}", text)
        self.assertIn(f"{LIBDIR}/libucp.so.0", text)
        self.assertIn(f"UCX prefix: {LIBDIR}/prefix\n", text)
        self.assertRegex(text, r"(?m)^self +memory +loopback +usable")
        self.assertRegex(text, r"(?m)^posix +memory +intra-node +unusable: .*UCX_TLS")

    def test_modules_say_why_they_do_not_load(self):
        self.assertRegex(self.info("--modules"), rf"(?m)^cuda +loads: {LIBDIR}/modules/")
        lines = self.info("--modules", FERRULE_MODULE_DIR="/nowhere").splitlines()
        self.assertEqual([line.split()[0] for line in lines], ["ofi", "cuda", "pmix", "mpi"])
        for line in lines:
            self.assertIn("does not load: cannot open /nowhere/", line)

    def test_modules_follow_a_moved_installation(self):
        prefix = self.install("with space")
        text = self.call(prefix / "bin/ferrule", "info", "--modules").stdout
        self.assertIn(f"loads: {prefix}/lib/ferrule/modules/ferrule_cuda.so", text)

    def test_json_follows_a_moved_installation(self):
        prefix = self.install('odd "name\\\t')
        facts = json.loads(self.call(prefix / "bin/ferrule", "info", "--json").stdout)
        self.assertEqual(facts["version"], VERSION)
        self.assertEqual(facts["interface"], "1.22.0")
        self.assertEqual(facts["libdir"], f"{prefix}/lib/ferrule")
        self.assertEqual(facts["ucx_prefix"], f"{prefix}/lib/ferrule/prefix")
        self.assertEqual(facts["loaded"], [f"{prefix}/lib/ferrule/libucp.so.0"])

    def test_json_says_why_a_device_is_unusable(self):
        self.need_namespaces()
        result = self.call(ISOLATE, FERRULE, "info", "--json", UCX_NET_DEVICES="near0")
        devices = json.loads(result.stdout)["devices"]
        tcp = {entry["device"]: entry for entry in devices if entry["transport"] == "tcp"}
        self.assertIs(tcp["near0"]["usable"], True)
        self.assertIs(tcp["lo"]["usable"], False)
        self.assertIn("UCX_NET_DEVICES", tcp["lo"]["detail"])

    def test_libdir_through_a_link_to_the_command(self):
        (self.folder / "link").symlink_to(FERRULE)
        self.assertEqual(self.call("./link", "info", "--libdir").stdout, f"{LIBDIR}\n")

    def test_library_path_cannot_swap_the_engine(self):
        facts = json.loads(self.info("--json", LD_LIBRARY_PATH=FOREIGN))
        self.assertEqual(facts["loaded"], [f"{LIBDIR}/libucp.so.0"])

    def test_a_preloaded_foreign_engine_is_named(self):
        foreign = FOREIGN / "libucp.so.0"
        result = self.call(FERRULE, "info", LD_PRELOAD=foreign, status=1)
        self.assertIn(str(foreign), result.stderr)

    def test_versions_as_ucx_info(self):
        self.assertEqual(self.info("-v").splitlines()[0], "# Library version: 1.22.0")

    def test_devices_as_ucx_info(self):
        def transports(*options, **variables):
            return set(re.findall(r"(?m)^# +Transport: (\w+)$", self.info(*options, **variables)))

        self.assertLessEqual({"self", "posix"}, transports("-d"))
        self.assertEqual(transports("-d", "-t", "posix"), {"posix"})
        self.assertEqual(transports("-d", UCX_TLS="self"), {"self"})

    def test_settings_as_ucx_info(self):
        lines = self.info("-c", UCX_TLS="tcp,self").splitlines()
        self.assertIn("UCX_TLS=tcp,self", lines)
        self.assertIn("UCX_NET_DEVICES=all", lines)
        self.assertIn("# UCX_NET_DEVICES=all", self.info("-cC").splitlines())

    def test_settings_filtered_by_name(self):
        self.assertEqual(self.info("-c", "-F", "NET_DEV"), "UCX_NET_DEVICES=all\n")
        *comments, setting = self.info("-cf", "-F", "NET_DEV").strip().splitlines()
        self.assertEqual(setting, "UCX_NET_DEVICES=all")
        self.assertEqual({line[0] for line in comments}, {"#"})

    def test_each_object_describes_itself_only_when_asked(self):
        for options, title, fact in [
            (["-p"], "context", "-- self/memory"),
            (["-w"], "worker", "address:"),
            (["-e"], "endpoint", "lane[0]: self/memory"),
            (["-m", "2M"], "memory", "2097152 bytes"),
        ]:
            with self.subTest(title):
                text = self.info(*options, "-u", "tsmrawe", UCX_TLS="self")
                self.assertEqual(re.findall(r"(?m)^# UCP (\w+)", text), [title])
                self.assertIn(fact, text)

    def test_objects_follow_the_settings_and_combine_with_other_reports(self):
        text = self.info("-vpe", "-u", "t", UCX_TLS="tcp", UCX_NET_DEVICES="lo")
        self.assertIn("Library version", text)
        self.assertEqual(re.findall(r"flags -- (\S+)", text), ["tcp/lo"])
        self.assertIn("lane[0]: tcp/lo", text)

    def test_a_malformed_setting_fails_all_but_the_version(self):
        result = self.call(FERRULE, "info", UCX_RNDV_THRESH="lots", status=1)
        self.assertIn("UCX_RNDV_THRESH", result.stderr)
        self.assertIn("Library version", self.info("-v", UCX_RNDV_THRESH="lots"))
