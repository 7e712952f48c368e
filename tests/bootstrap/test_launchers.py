"""Jobs under the launchers of Open MPI and MPICH, through PMIx, MPI and TCP."""

import os
import shutil
import unittest

from support import BUILD, FERRULE, FIXTURES, HARNESS, MODULES, RANK, WORK, JobTest, main

FAR_HOST = HARNESS / "far-host.sh"
MPI_PROGRAM = FIXTURES / "bootstrap_mpi_program"

ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    # PMIx and MPI do not free all that they allocate.
    "ASAN_OPTIONS": "detect_leaks=0",
}


def ranks(count: int, method: str) -> list[str]:
    return [f"rank {rank} of {count} by {method}" for rank in range(count)]


class AnyLauncher:
    def setUp(self):
        super().setUp()
        if not shutil.which(self.mpiexec[0]):
            self.skipTest(f"needs {self.mpiexec[0]}")
        if not (MODULES / f"ferrule_{self.method}.so").exists():
            self.skipTest(f"needs the {self.method} module")

    def launch(self, count, *command, **variables):
        return self.start(*self.mpiexec, "-n", str(count), *command, **ENVIRONMENT, **variables)

    def assert_job_fails(self, process, part):
        self.assertNotEqual(process.wait(), 0, process.output)
        self.assertIn(part, process.output)

    def test_the_method_is_chosen(self):
        self.assert_prints(self.launch(3, RANK, *WORK), *ranks(3, self.method))

    def test_on_two_hosts(self):
        self.assert_prints(self.launch(2, *self.far, RANK, *WORK), *ranks(2, self.method))

    @unittest.skipIf(os.environ.get("SANITIZE"), "a sanitized library cannot be preloaded")
    def test_under_ferrule_run(self):
        process = self.launch(2, FERRULE, "run", RANK, *WORK, FERRULE_BOOTSTRAP="mpi")
        self.assert_prints(process, *ranks(2, "mpi"))

    def test_tcp_takes_rank_and_size_from_the_launcher(self):
        process = self.launch(3, RANK, "join", "gather=4", FERRULE_BOOTSTRAP_ROOT="127.0.0.1:7000")
        self.assert_prints(process, *ranks(3, "tcp"))

    def test_mpi_that_the_module_started_is_finalised_by_it(self):
        steps = ["join=mpi", *WORK[1:], "leave", f"show-mpi={self.library}"]
        self.assert_prints(
            self.launch(2, RANK, *steps), *ranks(2, "mpi"), *["MPI is finalised"] * 2
        )

    def test_starting_mpi_leaves_another_threads_handlers_alone(self):
        self.assert_prints(self.launch(2, RANK, "join-among-threads=mpi"), *ranks(2, "mpi"))

    def test_mpi_cannot_start_twice(self):
        process = self.launch(1, RANK, "join=mpi", "leave", "join=mpi")
        self.assert_job_fails(process, "MPI has been finalised, and cannot start again")

    def test_mpi_that_the_program_opened_locally_is_used_and_left_running(self):
        start, show, end = (f"{verb}-mpi={self.library}" for verb in ["start", "show", "end"])
        process = self.launch(2, RANK, start, *["join=mpi", "gather=4", "leave"] * 2, show, end)
        self.assert_prints(process, *[*ranks(2, "mpi"), "MPI is running"] * 2)

    def test_a_job_that_outlives_the_programs_mpi_gives_an_error(self):
        steps = [f"start-mpi={self.library}", "join=mpi", f"end-mpi={self.library}", "barrier"]
        self.assert_job_fails(self.launch(1, RANK, *steps), "the program has finalised MPI")

    def test_the_example(self):
        process = self.launch(4, BUILD / "examples/ring")
        self.assert_prints(process, "the token has visited 4 of 4 ranks")

    def test_the_benchmark(self):
        (self.folder / "batch").write_text(
            "tags -t tag_lat -E sleep\nthreads -t ucp_am_bw -T 2\ngets -t ucp_get -s 64K\n"
        )
        options = ["-b", "batch", "-n", "200", "-v", "-f", "--verify"]
        process = self.launch(2, FERRULE, "perf", *options, UCX_RNDV_THRESH=0)
        self.assert_ends(process, 0)
        for name in ["tags", "threads", "gets"]:
            self.assertRegex(process.output, rf"(?m)^{name},\d+,")


class OpenMpi(AnyLauncher, JobTest):
    mpiexec = ["mpiexec.openmpi", "--oversubscribe", "--bind-to", "none"]
    far = ["--mca", "plm_rsh_agent", FAR_HOST, "--host", "far1,far2", "-x", "ASAN_OPTIONS"]
    method = "pmix"
    library = "libmpi.so.40"

    def test_no_rank_can_exit_before_the_last_has_joined(self):
        script = """
            if [ "$PMIX_RANK" = 0 ]; then sleep 0.5; touch late; fi
            "$0" join && test -e late
        """
        process = self.start(*self.mpiexec, "-n", "2", "sh", "-c", script, RANK, **ENVIRONMENT)
        self.assert_prints(process, *ranks(2, "pmix"))

    @unittest.skipUnless(MPI_PROGRAM.exists(), "needs Open MPI's headers")
    def test_a_program_that_has_started_mpi_gets_mpi(self):
        self.assert_prints(self.launch(3, MPI_PROGRAM), *ranks(3, "mpi"))

    def test_pmix_beside_an_mpi_that_uses_it_too(self):
        start, end = f"start-mpi={self.library}", f"end-mpi={self.library}"
        process = self.launch(2, RANK, start, "join=pmix", "gather=4", "leave", end)
        self.assert_prints(process, *ranks(2, "pmix"))

    def test_one_job_follows_another(self):
        process = self.launch(2, RANK, *["join", "gather=4", "leave"] * 2)
        self.assert_prints(process, *ranks(2, "pmix") * 2)

    def test_a_rank_may_leave_one_job_while_the_others_wait_in_the_next(self):
        first, late = ["join", "gather=4"], ["join", "gather=4", "nap=300"]
        then = ["leave", "join", "gather=4"]
        process = self.launch(1, RANK, *first, *then, ":", "-n", "1", RANK, *late, *then)
        self.assert_prints(process, *ranks(2, "pmix") * 2)

    def test_mpi_may_start_after_a_job(self):
        first, late = ["join", "gather=4"], ["join", "gather=4", "nap=300"]
        then = ["leave", f"start-mpi={self.library}", f"end-mpi={self.library}"]
        process = self.launch(1, RANK, *first, *then, ":", "-n", "1", RANK, *late, *then)
        self.assert_prints(process, *ranks(2, "pmix"))

    def test_calls_that_differ(self):
        second = [":", "-n", "1", RANK, "join", "gather=5"]
        process = self.launch(1, RANK, "join", "gather=4", *second)
        self.assert_job_fails(process, "is not in an all-gather of")

    def test_pmix_without_its_launcher(self):
        self.assert_fails(self.start(RANK, "join=pmix"), "needs a launcher that serves PMIx")

    @unittest.skipUnless(shutil.which("mpiexec.mpich"), "needs MPICH")
    def test_another_mpis_library_is_refused(self):
        process = self.launch(2, RANK, "join=mpi", FERRULE_BOOTSTRAP_MPI_LIBRARY="libmpich.so.12")
        self.assert_job_fails(process, "the launcher started 2 ranks, but MPI sees only this one")

    def test_the_benchmark_needs_two_ranks(self):
        process = self.launch(3, FERRULE, "perf", "-t", "tag_lat")
        self.assert_job_fails(process, "must start two ranks, not 3")


class Hydra(AnyLauncher, JobTest):
    mpiexec = ["mpiexec.mpich", "-iface", "near0"]
    far = ["-launcher", "ssh", "-launcher-exec", FAR_HOST, "-hosts", "far1,far2"]
    method = "mpi"
    library = "libmpich.so.12"


@unittest.skipUnless(
    shutil.which("mpiexec.openmpi") and shutil.which("mpiexec.mpich"), "needs both"
)
@unittest.skipUnless((MODULES / "ferrule_pmix.so").exists(), "needs the pmix module")
class Nested(JobTest):
    """The innermost launcher defines the job."""

    PAIRS = [(OpenMpi, Hydra), (Hydra, OpenMpi)]
    SCRIPT = ["sh", "-c", '"$@"; exit $?', "script"]

    def nest(self, outer, *command, count=1, **variables):
        return self.start(*outer.mpiexec, "-n", str(count), *command, **ENVIRONMENT, **variables)

    def test_by_each_method(self):
        for outer, inner in self.PAIRS:
            for method, variables in [
                (inner.method, {}),
                ("mpi", {"FERRULE_BOOTSTRAP": "mpi"}),
                ("tcp", {"FERRULE_BOOTSTRAP_ROOT": "127.0.0.1:7000"}),
            ]:
                with self.subTest(inner=inner.__name__, method=method):
                    job = [*inner.mpiexec, "-n", "3", *self.SCRIPT, RANK, "join", "gather=4"]
                    self.assert_prints(self.nest(outer, *job, **variables), *ranks(3, method))

    def test_on_hosts_where_no_ancestor_shows_the_order(self):
        job = [*Hydra.mpiexec, *Hydra.far, "-n", "2", RANK, "join", "gather=4"]
        self.assert_prints(self.nest(OpenMpi, *job), *ranks(2, "mpi"))

    def test_a_launcher_that_gives_only_a_port(self):
        job = [*Hydra.mpiexec, "-pmi-port", "-n", "2", RANK, "join", "gather=4"]
        self.assert_prints(self.nest(OpenMpi, *job), *ranks(2, "mpi"))

    def test_jobs_of_one_inside_a_larger_job(self):
        process = self.nest(OpenMpi, *Hydra.mpiexec, "-n", "1", RANK, "join", count=2)
        self.assert_prints(process, *ranks(1, "mpi") * 2)

    def test_an_outer_rank_and_world_size_are_ignored(self):
        outer = {"RANK": 5, "WORLD_SIZE": 8, "FERRULE_BOOTSTRAP_ROOT": "127.0.0.1:7000"}
        for inner in [OpenMpi, Hydra]:
            self.assert_prints(self.nest(inner, RANK, "join", count=2, **outer), *ranks(2, "tcp"))

    def test_an_inner_launcher_that_serves_nothing(self):
        for outer in [OpenMpi, Hydra]:
            for place in ["RANK=1 WORLD_SIZE=2", "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2"]:
                process = self.nest(outer, "sh", "-c", f'{place} "$0" join; true', RANK)
                self.assert_ends(process, 0, "rank 1 of 2 needs FERRULE_BOOTSTRAP_ROOT")

    def test_a_script_that_copies_its_place_is_no_launcher(self):
        script = 'RANK=$PMIX_RANK WORLD_SIZE=2 "$0" join; exit $?'
        self.assert_prints(self.nest(OpenMpi, "sh", "-c", script, RANK, count=2), *ranks(2, "pmix"))


if __name__ == "__main__":
    main()
