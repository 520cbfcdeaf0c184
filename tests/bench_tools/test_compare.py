import random

from support import ToolTest, result


def run_of(kern=lambda i: 1, ceiling=lambda i: 1):
    """Four groups of ten cases, whose times are multiplied by these functions of the case's number."""
    return [result(f"g{i // 10}/n={i}", 200 * kern(i), ceiling_ns=100 * ceiling(i)) for i in range(40)]


class Compare(ToolTest):
    def compare(self, new, *options, status, old=None):
        files = ["--old", self.write("old.json", old or run_of()), "--new", self.write("new.json", new)]
        return self.run_tool("compare", *files, *options, status=status)

    def test_a_slower_group_fails_and_a_faster_one_is_only_listed(self):
        changed = run_of(lambda i: 1.2 if i < 10 else 1)
        self.assertIn("Slower (1):\n   1.20x  quantize: g0", self.compare(changed, status=1))
        self.assertIn("Faster (1):\n   1.20x  quantize: g0", self.compare(run_of(), old=changed, status=0))

    def test_one_case_needs_more_than_a_group_and_than_its_spread(self):
        self.compare(run_of(lambda i: 1.4 if i == 7 else 1), status=0)
        doubled = run_of(lambda i: 2 if i == 7 else 1)
        self.assertIn("2.00x  quantize/g0/n=7: 200 ns to 400 ns", self.compare(doubled, status=1))
        doubled[7]["spread"] = 0.9
        self.compare(doubled, status=0)

    def test_a_busy_machine_and_a_lucky_ceiling_are_no_regressions(self):
        self.compare(run_of(lambda i: 3, lambda i: 3), status=0)
        self.compare(run_of(ceiling=lambda i: 0.3), status=0)

    def test_unsteady_ceilings_widen_the_noise_but_not_without_bound(self):
        def unsteady(i):
            return 1 if i < 10 else random.Random(i).uniform(0.3, 3)

        self.compare(run_of(lambda i: 1.2 if i < 10 else 1, unsteady), status=0)
        self.compare(run_of(lambda i: 1.2 if i < 10 else 1, unsteady), "--noise", "10", status=1)
        self.compare(run_of(lambda i: 1.5 if i < 10 else 1, unsteady), status=1)

    def test_without_a_ceiling_the_peers_are_the_control_and_without_those_nothing(self):
        old = [result("a", 100, peers={"torch": 100})]
        self.compare([result("a", 300, peers={"torch": 300})], old=old, status=0)
        self.compare([result("a", 300, peers={"torch": 100})], old=old, status=1)
        self.compare([result("a", 300)], old=old, status=1)

    def test_kern_is_not_its_own_control(self):
        old = [result("a", 100, peers={"one_thread": 200})]
        self.compare([result("a", 300, peers={"one_thread": 600})], old=old, status=1)

    def test_the_median_of_repeats_counts(self):
        self.compare(run_of(lambda i: 5) + run_of() + run_of(), status=0)
        self.compare(run_of(lambda i: 5) + run_of(lambda i: 5) + run_of(), status=1)

    def test_missing_and_new_cases_are_listed(self):
        output = self.compare([*run_of()[1:], result("g0/n=0", 900, threads=2)], status=0)
        self.assertIn("Only in the old run (1):\n  quantize/g0/n=0\n", output)
        self.assertIn("Only in the new run (1):\n  quantize/g0/n=0 on 2 threads\n", output)

    def test_what_cannot_be_compared_does_not_pass(self):
        self.assertIn("no case in common", self.compare([result("other", 1)], status=2))
        plain, avx2 = self.write("a.json", run_of()), self.write("b.json", run_of(), isa="avx2")
        smoke = self.write("c.json", run_of(), smoke=True)
        self.assertIn("smoke", self.run_tool("compare", "--old", plain, "--new", smoke, status=2))
        self.assertIn("tiers", self.run_tool("compare", "--old", plain, avx2, "--new", plain, status=2))

    def test_a_bad_file_is_named_with_its_fault(self):
        path = self.folder / "bad.json"
        self.assertIn(f"cannot read {path}", self.run_tool("compare", "--old", path, "--new", path, status=2))
        one = b'{"results": [{"family": "f", "case": "c", %s}]}'
        for contents, fault in [
            (b"", "is empty"),
            (b'{"results": [', "is not the JSON"),
            (b"\xff\x00\x89", "is not the JSON"),
            (b"[]", "must be a JSON object"),
            (b'{"results": []}', "must be a list of cases"),
            (one % b'"ms": 1', 'result 1 lacks "ns"'),
            (one % b'"ns": NaN', '"ns" must be a positive number, not NaN'),
            (one % b'"ns": 1, "peers": {"torch": 0}', '"torch" must be a positive number'),
            (one % b'"ns": 1, "group": 7', '"group" must be text'),
        ]:
            path.write_bytes(contents)
            output = self.run_tool("compare", "--old", path, "--new", path, status=2)
            self.assertIn(str(path), output)
            self.assertIn(fault, output)
