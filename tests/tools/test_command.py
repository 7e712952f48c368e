"""Help, version, and mistakes on the command line."""

from support import FERRULE, VERSION, CommandTest


class Command(CommandTest):
    def test_version(self):
        self.assertEqual(self.call(FERRULE, "--version").stdout, f"ferrule {VERSION}\n")

    def test_help_leads_to_the_help_of_each_subcommand(self):
        overview = self.call(FERRULE, "--help").stdout
        for name in ["run", "info", "inspect", "perf"]:
            with self.subTest(name):
                self.assertIn(f"\n  {name} ", overview)
                self.assertIn(f"ferrule {name}", self.call(FERRULE, name, "--help").stdout)

    def test_mistakes_are_named(self):
        for arguments, message in [
            ([], "Usage: ferrule"),
            (["fly"], "unknown command 'fly'"),
            (["--fly"], "unknown option '--fly'"),
            (["run"], "no command to run"),
            (["run", "--ucp-only", "--"], "no command to run"),
            (["run", "--fly", "true"], "unknown option '--fly'"),
            (["info", "--fly"], "unknown option '--fly'"),
            (["info", "-vQ"], "unknown option '-Q'"),
            (["info", "-t"], "'-t' needs a value"),
            (["info", "tcp"], "unexpected argument 'tcp'"),
            (["info", "-p"], "each of those needs it"),
            (["info", "-u", "t"], "-u goes with"),
            (["info", "-w", "-u", "tq"], "unknown feature 'q'"),
            (["info", "-w", "-u", "we"], "at least one of"),
            (["info", "--json", "-p", "-u", "t"], "cannot be combined"),
            (["info", "--json", "-d"], "cannot be combined"),
        ]:
            with self.subTest(arguments):
                result = self.call(FERRULE, *arguments, status=2)
                self.assertIn(message, result.stderr)
                self.assertEqual(result.stdout, "")

    def test_lost_output_is_a_failure(self):
        with open("/dev/full", "w") as full:
            result = self.call(FERRULE, "info", "--libdir", stdout=full, status=1)
        self.assertIn("cannot write", result.stderr)
