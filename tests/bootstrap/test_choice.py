"""Which method is chosen, what happens when it cannot be had, and plug-ins."""

import shutil

from support import FIXTURES, MODULES, RANK, WORK, JobTest, main

PLUGIN = FIXTURES / "plugin.so"
PMIX = {"PMIX_NAMESPACE": "job", "PMIX_RANK": 0}
ALONE = "rank 0 of 1 by single"


class Alone(JobTest):
    def test_with_no_launcher_it_is_a_job_of_one_that_loads_nothing(self):
        self.assert_prints(self.start(RANK, *WORK, "show-modules"), ALONE, "no module is loaded")

    def test_a_batch_script_is_one_process(self):
        self.assert_prints(self.start(RANK, "join", SLURM_PROCID=0, SLURM_NTASKS=8), ALONE)

    def test_a_rank_of_many_is_never_taken_for_a_job_of_one(self):
        for launcher in [
            {"SLURM_PROCID": 2, "SLURM_STEP_NUM_TASKS": 8},
            {"RANK": 2, "WORLD_SIZE": 8},
        ]:
            process = self.start(RANK, "join", **launcher)
            self.assert_fails(process, "rank 2 of 8 needs FERRULE_BOOTSTRAP_ROOT")

    def test_the_setting_outranks_the_launcher(self):
        self.assert_prints(self.start(RANK, "join", FERRULE_BOOTSTRAP="Single", **PMIX), ALONE)

    def test_a_configuration_outranks_the_environment(self):
        self.assert_prints(self.start(RANK, "join=single", FERRULE_BOOTSTRAP="pmix"), ALONE)

    def test_an_unknown_method_is_refused(self):
        process = self.start(RANK, "join", FERRULE_BOOTSTRAP="plugin.so")
        self.assert_fails(process, "invalid value 'plugin.so'", "with a slash")

    def test_bad_arguments_are_refused_and_leave_the_job_usable(self):
        self.assert_ends(self.start(RANK, "join", "connect", "misuse", "talk", "disconnect"), 0)


class Modules(JobTest):
    def test_a_missing_module_is_named(self):
        for name, launcher in [("pmix", PMIX), ("mpi", {"PMI_RANK": 0, "PMI_SIZE": 2})]:
            process = self.start(RANK, "join", FERRULE_MODULE_DIR=self.folder, **launcher)
            self.assert_fails(process, f"{self.folder}/ferrule_{name}.so: No such file")

    def test_a_damaged_module_is_named(self):
        (self.folder / "ferrule_mpi.so").write_bytes(
            (MODULES / "ferrule_mpi.so").read_bytes()[:4000]
        )
        process = self.start(RANK, "join=mpi", FERRULE_MODULE_DIR=self.folder)
        self.assert_fails(process, "ferrule_mpi.so is cut short")

    def test_a_module_must_be_of_this_release(self):
        shutil.copy(PLUGIN, self.folder / "ferrule_mpi.so")
        process = self.start(RANK, "join=mpi", FERRULE_MODULE_DIR=self.folder)
        self.assert_fails(process, "built for 'bootstrap 1', but", "'bootstrap of Ferrule ")

    def test_a_missing_mpi_library_is_named(self):
        process = self.start(RANK, "join=mpi", FERRULE_BOOTSTRAP_MPI_LIBRARY="./libmpi.so")
        self.assert_fails(process, "cannot load MPI: ./libmpi.so: cannot open")

    def test_an_unknown_kind_of_mpi_is_refused(self):
        library = FIXTURES / "strange_mpi.so"
        process = self.start(RANK, "join=mpi", FERRULE_BOOTSTRAP_MPI_LIBRARY=library)
        self.assert_fails(process, "the MPI library is unsupported")


class Plugins(JobTest):
    def rank(self, *steps, rank=0, ranks=1, path=PLUGIN, **variables):
        variables |= {"FERRULE_BOOTSTRAP": path, "PLUGIN_RANK": rank, "PLUGIN_RANKS": ranks}
        return self.start(RANK, *steps, **variables)

    def test_an_allgather_is_all_that_a_job_needs(self):
        for rank, process in enumerate([self.rank(*WORK, rank=r, ranks=3) for r in range(3)]):
            self.assert_prints(
                process, f"rank {rank} of 3 by {PLUGIN}", "the plug-in leaves in order"
            )

    def test_it_is_given_the_settings_and_the_log(self):
        settings = {"FERRULE_BOOTSTRAP_JOB": "mine", "FERRULE_BOOTSTRAP_TIMEOUT": "2m"}
        process = self.rank("join", PLUGIN_FAULT="join", **settings)
        self.assert_fails(process, "ERROR: no job named 'mine' within 120 s", "No such element")
        self.assertNotIn("leaves", process.output)

    def test_after_a_silent_failure_it_is_named_and_only_told_to_leave(self):
        process = self.rank("join", "gather=1", "barrier", PLUGIN_FAULT="allgather")
        self.assert_fails(process, "barrier: Input/output error", "leaves after a failure")
        self.assertEqual(process.output.count(f"{PLUGIN} failed in allgather"), 1)

    def test_an_impossible_rank_is_refused(self):
        self.assert_fails(self.rank("join", rank=2, ranks=2), "made this rank 2 of 2", "leaves")

    def test_an_incomplete_table_is_refused(self):
        self.assert_fails(self.rank("join", PLUGIN_FAULT="table"), "lacks its size, join or")

    def test_other_files_are_refused_with_the_reason(self):
        for name, reason in [
            ("later_plugin.so", "built for 'bootstrap 2', but this library needs 'bootstrap 1'"),
            ("strange_mpi.so", "is not a Ferrule module"),
            ("absent.so", "No such file"),
        ]:
            self.assert_fails(self.rank("join", path=FIXTURES / name), reason)


if __name__ == "__main__":
    main()
