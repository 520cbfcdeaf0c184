"""Which cases kern-bench takes. No test here waits for a whole run."""

import os
import re
import subprocess
import unittest


def listed(*options):
    return subprocess.check_output([os.environ["KERN_BENCH"], "--list", *options], text=True).splitlines()


def heading_of_run(*options):
    """What the program prints before its table."""
    with subprocess.Popen([os.environ["KERN_BENCH"], *options], stdout=subprocess.PIPE, text=True) as run:
        heading = ""
        for line in run.stdout:
            if "kern's speed against" in line:
                run.kill()
                return heading
            heading += line
    raise AssertionError(f"the run printed no table:\n{heading}")


def families(names):
    return {name.partition("/")[0] for name in names}


class QuickRun(unittest.TestCase):
    def test_the_default_is_quick_and_says_what_it_leaves_out(self):
        heading = heading_of_run()
        too_large, sampled = re.search(r"leaves out (\d+) cases .* and (\d+) more", heading).groups()
        self.assertEqual(len(listed("--quick")) + int(too_large) + int(sampled), len(listed()))
        self.assertIn("FULL=1", heading)

    def test_a_filter_runs_all_that_it_matches(self):
        options = "--filter", "transpose/*"
        self.assertNotIn("leaves out", heading_of_run(*options))
        self.assertIn("leaves out", heading_of_run("--quick", *options))

    def test_all_runs_every_case(self):
        self.assertNotIn("leaves out", heading_of_run("--all"))

    def test_the_sample_has_every_family_and_not_the_largest_cases(self):
        every, quick = listed(), listed("--quick")
        self.assertEqual(families(quick), families(every))
        self.assertLess(len(quick), len(every) / 2)
        self.assertFalse([name for name in quick if name.startswith("dlrm/train")])

    def test_the_sample_does_not_fall_in_step_with_a_grid(self):
        """These cases repeat three lengths of bag and two kinds of ids, for each of six dimensions."""
        grid = "\n".join(listed("--quick", "--filter", "tbe_forward/f32/1x*"))
        self.assertGreater(len(set(re.findall(r"L=\d+", grid))), 1)
        self.assertGreater(len(set(re.findall(r"x(\d+),", grid))), 3)
