"""`ferrule run` on a client that is tied to another UCX."""

import shutil

from support import FERRULE, FOREIGN, LIBDIR, PROBE, UNRELATED, CommandTest

RUN = [FERRULE, "run"]
RUN_UCP_ONLY = [FERRULE, "run", "--ucp-only"]


class Substitution(CommandTest):
    def test_the_library_path_alone_loses(self):
        self.assertEqual(self.report(PROBE, LD_LIBRARY_PATH=LIBDIR).version, "foreign")

    def test_nothing_of_ucx_remains(self):
        self.assert_on_ferrule(self.report(*RUN, PROBE))

    def test_ucp_only_keeps_the_other_libraries(self):
        self.assert_ucp_only(self.report(*RUN_UCP_ONLY, PROBE))

    def test_opening_ucx_by_path(self):
        renamed = shutil.copy(FOREIGN / "libucp.so.0", self.folder / "libucp-0a1b2c3d.so.0.0.0")
        paths = [renamed, "libucp.so", *FOREIGN.glob("libuc*")]
        self.assert_on_ferrule(self.report(*RUN, PROBE, *paths))
        self.assert_ucp_only(self.report(*RUN_UCP_ONLY, PROBE, *paths))

    def test_ucp_only_opens_the_very_libucs_that_is_asked_for(self):
        copy = self.folder / "libucs.so.0"
        shutil.copy(FOREIGN / "libucs.so.0", copy)
        self.assertIn(copy, self.report(*RUN_UCP_ONLY, PROBE, copy).mapped)

    def test_similar_names_are_left_alone(self):
        names = ["libucpp.so", "libucp-extra.so", "libuct_cma.so", "libucm.so.2"]
        paths = {self.folder / name for name in names}
        for path in paths:
            shutil.copy(UNRELATED, path)
        self.assertLessEqual(paths, self.report(*RUN, PROBE, *paths).mapped)

    def test_dlopen_still_knows_its_caller(self):
        report = self.report(*RUN, PROBE, "$ORIGIN/foreign/libunrelated.so.0")
        self.assertIn(UNRELATED, report.mapped)

    def test_dlopen_still_explains_a_failure(self):
        self.assertIn("libabsent.so", self.call(*RUN, PROBE, "libabsent.so", status=1).stderr)

    def test_the_users_preloads_stay_first_but_for_ucx(self):
        other = shutil.copy(UNRELATED, self.folder / "libother.so")
        report = self.report(*RUN, PROBE, LD_PRELOAD=f"{UNRELATED} {FOREIGN}/libucs.so.0:{other}")
        self.assertTrue(report.variables["LD_PRELOAD"].startswith(f"{UNRELATED}:{other}:{LIBDIR}"))
        self.assertIn(UNRELATED, report.mapped)
        self.assertNotIn(FOREIGN / "libucs.so.0", report.mapped)


class Nesting(CommandTest):
    def test_twice_is_as_once(self):
        user = {"LD_PRELOAD": UNRELATED, "OMPI_MCA_orte_fork_agent": "nice -- env"}
        for run in [RUN, RUN_UCP_ONLY]:
            once = self.report(*run, PROBE, **user)
            self.assertEqual(self.report(*run, *run, PROBE, **user).variables, once.variables)
            self.assertTrue(once.variables["OMPI_MCA_orte_fork_agent"].endswith(" nice -- env"))

    def test_the_inner_mode_wins(self):
        self.assert_ucp_only(self.report(*RUN, *RUN_UCP_ONLY, PROBE))
        self.assert_on_ferrule(self.report(*RUN_UCP_ONLY, *RUN, PROBE))

    def test_the_inner_installation_wins(self):
        prefix = self.install("second")
        self.assert_on_ferrule(self.report(*RUN, prefix / "bin/ferrule", "run", PROBE), prefix)


class Installations(CommandTest):
    def test_awkward_paths(self):
        for name in ["with space", "with:colon", "with$LIB;'quote"]:
            with self.subTest(name):
                prefix = self.install(name)
                run = [prefix / "bin/ferrule", "run"]
                self.assert_on_ferrule(self.report(*run, PROBE), prefix)
                self.assert_on_ferrule(self.report(*run, *run, PROBE), prefix)

    def test_a_plain_path_writes_nothing(self):
        self.report(*RUN, PROBE)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_links_avoid_a_folder_that_others_can_write_to(self):
        run = [self.install("with space") / "bin/ferrule", "run", PROBE]
        cache = self.folder / "cache"
        self.assertIn(str(cache), self.report(*run, XDG_CACHE_HOME=cache).variables["LD_PRELOAD"])
        (links,) = cache.iterdir()
        links.chmod(0o777)
        preload = self.report(*run, XDG_CACHE_HOME=cache).variables["LD_PRELOAD"]
        self.assertTrue(preload.startswith(f"{self.folder}/.cache/"), preload)

    def test_a_missing_file_stops_the_run(self):
        for name in ["libuct.so.0", "bin/ucx_info"]:
            prefix = self.install(f"broken/{name}")
            (prefix / "lib/ferrule" / name).unlink()
            result = self.call(prefix / "bin/ferrule", "run", PROBE, status=125)
            self.assertIn(f"lib/ferrule/{name}", result.stderr)


class SearchPath(CommandTest):
    def test_the_users_entries_are_kept_as_they_are(self):
        for path in ["/a:/b", ":/a::/b:", ""]:
            with self.subTest(path):
                seen = self.report(*RUN, PROBE, PATH=path).variables["PATH"]
                self.assertEqual(seen, f"{LIBDIR}/bin:{path}")
                seen = self.report(*RUN, *RUN_UCP_ONLY, PROBE, PATH=path).variables["PATH"]
                self.assertEqual(seen, path)


class MpiChoices(CommandTest):
    DEBIANS = "# why\npml = ^ucx\nosc = ^ucx,pt2pt\n"

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def parameters(self, site, **variables):
        """What a program is told, where the site's file holds `site`."""
        self.write("etc/openmpi-mca-params.conf", site)
        seen = self.report(*RUN, PROBE, OPAL_PREFIX=self.folder, **variables).variables
        return {name.removeprefix("OMPI_MCA_"): value for name, value in seen.items()}

    def test_no_layer_is_demanded(self):
        seen = self.parameters("")
        self.assertEqual((seen["pml_ucx_tls"], seen["pml_ucx_devices"]), ("any", "any"))
        for name in ["pml", "osc", "spml", "atomic", "sshmem", "MPICH_CH4_NETMOD"]:
            self.assertNotIn(name, seen)

    def test_only_ucx_is_taken_off_the_sites_exclusions(self):
        seen = self.parameters(self.DEBIANS)
        self.assertEqual(seen["pml"], "^ucx_allowed_by_ferrule")
        self.assertEqual(seen["osc"], "^ucx_allowed_by_ferrule,pt2pt")
        self.assertEqual(int(seen["osc_ucx_priority"]), 1)

    def test_the_sites_choices_stand(self):
        seen = self.parameters("pml = ^ucx\npml=cm\nosc = ^pt2pt\n")
        self.assertFalse({"pml", "osc", "osc_ucx_priority"} & seen.keys())

    def test_the_users_files_stand(self):
        self.write("mine", "pml = ^ucx\nosc=rdma\n")
        self.write("tuned", "-x A=1 --mca pml ob1 -mca osc 'rdma'\n")
        # A run before mpiexec has decided without knowing of these files.
        first = self.parameters(self.DEBIANS)
        outer = {f"OMPI_MCA_{name}": first[name] for name in ["pml", "osc", "osc_ucx_priority"]}
        for name, files in [
            ("mca_base_param_files", "absent,mine,etc/openmpi-mca-params.conf"),
            ("mca_param_files", "absent"),
            ("mca_base_param_file_prefix", "mine"),
            ("mca_base_envar_file_prefix", "tuned"),
        ]:
            with self.subTest(name):
                seen = self.parameters(self.DEBIANS, **outer, **{f"OMPI_MCA_{name}": files})
                self.assertFalse({"pml", "osc", "osc_ucx_priority"} & seen.keys())
        self.write(".openmpi/mca-params.conf", "pml = ob1\r\n opal_common_ucx_tls=tcp\n")
        self.assertFalse({"pml", "pml_ucx_tls"} & self.parameters(self.DEBIANS).keys())

    def test_fault_tolerance_keeps_its_own_layer(self):
        self.assertNotIn("pml", self.parameters(self.DEBIANS, OMPI_MCA_mpi_ft_enable="1"))

    def test_an_agent_named_in_a_file_is_kept(self):
        self.write(".prte/mca-params.conf", "odls_base_exec_agent = nice -n 5\n")
        seen = self.parameters("orte_fork_agent = nice -n 4\n")
        self.assertEqual(seen["orte_fork_agent"], f"{FERRULE} run -- nice -n 4")
        self.assertEqual(seen["PRTE_MCA_odls_base_exec_agent"], f"{FERRULE} run -- nice -n 5")

    def test_the_users_choices_stand(self):
        chosen = {
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_osc": "^ucx",
            "OMPI_MCA_sshmem": "mmap",
            "OMPI_MCA_opal_common_ucx_tls": "tcp",
            "MPIR_CVAR_CH4_NETMOD": "ofi",
        }
        variables = self.report(*RUN, PROBE, **chosen).variables
        self.assertLessEqual(chosen.items(), variables.items())
        self.assertNotIn("OMPI_MCA_pml_ucx_tls", variables)


class Statuses(CommandTest):
    def test_not_found(self):
        self.assertIn("no-such-program", self.call(*RUN, "no-such-program", status=127).stderr)

    def test_not_executable(self):
        (self.folder / "data").touch()
        self.assertIn("./data", self.call(*RUN, "./data", status=126).stderr)
