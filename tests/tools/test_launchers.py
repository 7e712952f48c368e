"""`ferrule run` with MPI launchers, on this host and through an agent that acts like ssh."""

import shutil

from support import FERRULE, HERE, ISOLATE, PROBE, UNRELATED, CommandTest

RUN = [FERRULE, "run"]
FAR_HOST = HERE.parent / "harness/far-host.sh"


class AnyLauncher:
    def setUp(self):
        super().setUp()
        if not shutil.which(self.mpiexec[0]):
            self.skipTest(f"needs {self.mpiexec[0]}")
        self.need_namespaces()

    def ranks(self, before, *after, **variables):
        command = [*before, *self.mpiexec, "-n", "2", *after, PROBE]
        reports = self.reports(ISOLATE, *command, **variables)
        self.assertEqual(len(reports), 2)
        return reports

    def test_the_agent_clears_the_environment(self):
        report = self.report(ISOLATE, *RUN, FAR_HOST, "far1", PROBE)
        self.assertEqual(report.version, "foreign")

    def test_before_mpiexec(self):
        for report in self.ranks(RUN):
            self.assert_on_ferrule(report)

    def test_after_mpiexec(self):
        for report in self.ranks([], *self.far, *RUN):
            self.assert_on_ferrule(report)

    def test_other_hosts(self):
        for report in self.ranks(RUN, *self.far):
            self.assert_on_ferrule(report)

    def test_other_hosts_with_ucp_only(self):
        for report in self.ranks([*RUN, "--ucp-only"], *self.far):
            self.assert_ucp_only(report)

    def test_other_hosts_from_a_script(self):
        for report in self.ranks([*RUN, "sh", "-c", '"$@"', "script"], *self.far):
            self.assert_on_ferrule(report)

    def test_other_hosts_from_an_awkward_path(self):
        prefix = self.install("a b:c")
        for report in self.ranks([prefix / "bin/ferrule", "run"], *self.far):
            self.assert_on_ferrule(report, prefix)

    def test_the_programs_own_arguments_pass_untouched(self):
        words = ["-envnone", "--envlist", "A", "-genv", "LD_PRELOAD", "x"]
        result = self.call(ISOLATE, *RUN, *self.mpiexec, "-n", "1", "printf", "[%s]", *words)
        self.assertEqual(result.stdout, "".join(f"[{word}]" for word in words))

    def test_a_preload_given_to_mpiexec_is_kept_beside_ferrule(self):
        for options in self.preloads:
            for report in self.ranks(RUN, *self.far, *options):
                self.assert_on_ferrule(report)
                self.assertIn(UNRELATED, report.mapped)


class OpenMpi(AnyLauncher, CommandTest):
    mpiexec = ["mpiexec.openmpi", "--oversubscribe"]
    far = ["--mca", "plm_rsh_agent", FAR_HOST, "--host", "far1,far2"]
    preloads = [["-x", f"LD_PRELOAD={UNRELATED}"]]

    def test_a_layer_chosen_on_the_command_line_stands(self):
        choice = ["--mca", "pml", "ob1"]
        for report in self.ranks(RUN, *self.far, *choice) + self.ranks([], *choice, *RUN):
            self.assertEqual(report.variables["OMPI_MCA_pml"], "ob1")

    def test_ucx_is_eligible_on_other_hosts(self):
        for report in self.ranks(RUN, *self.far):
            self.assertEqual(report.variables["OMPI_MCA_pml_ucx_tls"], "any")
            self.assertNotIn("ucx", report.variables.get("OMPI_MCA_pml", "").lstrip("^").split(","))

    def test_the_program_is_found_where_mpiexec_finds_it(self):
        (self.folder / "elsewhere").mkdir()
        (self.folder / "here").symlink_to(PROBE)
        (self.folder / "elsewhere/true").symlink_to(PROBE)
        for words in [["here"], ["--path", self.folder / "elsewhere", "true"]]:
            self.assert_on_ferrule(self.report(ISOLATE, *RUN, *self.mpiexec, "-n", "1", *words))

    def test_the_users_list_of_exports_still_works(self):
        for report in self.ranks(RUN, *self.far, "--mca", "mca_base_env_list", "MINE", MINE="1"):
            self.assert_on_ferrule(report)
            self.assertEqual(report.variables["MINE"], "1")


class Hydra(AnyLauncher, CommandTest):
    mpiexec = ["mpiexec.mpich", "-iface", "near0"]
    far = ["-launcher", "ssh", "-launcher-exec", FAR_HOST, "-hosts", "far1,far2"]
    preloads = [["-genv", "LD_PRELOAD", UNRELATED], ["-env", f"LD_PRELOAD={UNRELATED}"]]

    def test_options_after_a_colon_are_amended_too(self):
        second = [":", "-n", "1", "-envnone", PROBE]
        self.assert_on_ferrule(
            self.report(ISOLATE, *RUN, *self.mpiexec, "-n", "1", "true", *second)
        )

    def test_a_restricted_environment_still_has_ferrule(self):
        for options, mine in [
            (["-genvnone"], None),
            (["-envnone"], None),
            (["-genvlist", "MINE"], "1"),
            (["-envlist", "MINE"], "1"),
        ]:
            for report in self.ranks(RUN, *self.far, *options, MINE="1", SECRET="1"):
                self.assert_on_ferrule(report)
                self.assertEqual(report.variables.get("MINE"), mine)
                self.assertNotIn("SECRET", report.variables)
