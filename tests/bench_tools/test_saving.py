import os
import resource
import signal
import subprocess
import sys

from support import ROOT, ToolTest, result


def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


class Saving:
    """What any program must do with its output. `command` gives the one that saves to a path."""

    def setUp(self):
        super().setUp()
        (self.folder / "out").mkdir()
        self.old = self.folder / "out/old"
        self.old.write_text("earlier")

    def save(self, path, stdout=subprocess.PIPE, **options):
        environment = os.environ | {"PYTHONPATH": str(ROOT / "bench")}
        return subprocess.run(
            self.command(path), env=environment, stdout=stdout, stderr=subprocess.PIPE, text=True, **options
        )

    def test_a_link_and_its_targets_mode_stay(self):
        link = self.folder / "link"
        link.symlink_to("out/old")
        self.old.chmod(0o640)
        self.assertEqual(self.save(link).returncode, 0)
        self.assertTrue(link.is_symlink())
        self.assertIn("quantize", self.old.read_text(encoding="utf-8"))
        self.assertEqual(self.old.stat().st_mode & 0o777, 0o640)

    def test_a_full_disk_leaves_the_old_file_and_no_other(self):
        for path in self.old, self.old.with_name("new"):
            done = self.save(path, preexec_fn=fill_the_disk)
            self.assertNotEqual(done.returncode, 0)
            self.assertIn("cannot write", done.stderr)
        self.assertEqual(self.old.read_text(), "earlier")
        self.assertEqual(list(self.old.parent.iterdir()), [self.old])

    def test_standard_output_keeps_what_it_has(self):
        with self.old.open("a") as file:
            self.assertEqual(self.save("/dev/stdout", stdout=file).returncode, 0)
        self.assertRegex(self.old.read_text(encoding="utf-8"), r'(?s)^earlier.*(</html>|"results")')


class KernBench(Saving, ToolTest):
    def command(self, path):
        return [os.environ["KERN_BENCH"], "--smoke", "--filter", "quantize/*", "--json", path]


class Page(Saving, ToolTest):
    def command(self, path):
        results = self.write("r.json", [result("a", 1)])
        return [sys.executable, "-B", "-m", "report.page", "--output", path, results]

    def test_results_are_not_replaced_by_the_page(self):
        first, second = (self.write(name, [result("a", 1)]) for name in ("a", "b.json"))
        before = first.read_text()
        self.assertIn("would be lost", self.run_tool("page", "--output", first, first, status=2))
        self.assertIn("would be lost", self.run_tool("page", "--output", second, first, status=2))
        self.assertEqual((first.read_text(), second.read_text()), (before, before))
