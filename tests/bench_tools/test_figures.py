"""Recording results, and the tables and the chart that the manual generates from them."""

import json
from xml.etree import ElementTree

from support import ROOT, ToolTest, result

RESULTS = ROOT / "bench/results"


def region(name, contents=""):
    return f"<!-- generated: {name} -->\n{contents}<!-- end of generated -->\n"


class TheManual(ToolTest):
    def test_its_tables_match_the_recorded_results(self):
        pages = ROOT / "README.md", ROOT / "docs/benchmarks.md"
        self.run_tool("figures", "--check", "--folder", RESULTS, *pages, status=0)

    def test_its_chart_matches_them(self):
        """Only the words are compared, since the drawing and its ticks vary with matplotlib's version."""

        def words_of(chart):
            texts = (text.strip() for text in ElementTree.parse(chart).getroot().itertext())
            return [text for text in texts if " " in text]

        fresh = self.folder / "fresh.svg"
        self.run_tool("page", "--output", fresh, RESULTS / "avx512-1.json", status=0)
        self.assertTrue(any(text.endswith("slower") for text in words_of(fresh)))
        self.assertEqual(words_of(ROOT / "docs/speed.svg"), words_of(fresh), "run `make bench-figures`")


class Recording(ToolTest):
    def record(self, *arguments, status=0):
        options = "--folder", self.folder / "results", "--compiler", "cc 1"
        return self.run_tool("record", *options, *arguments, status=status)

    def test_a_file_holds_the_medians_and_is_named_for_its_configuration(self):
        runs = [
            self.write(f"{ns}.json", [result("a", ns, threads=2, peers={"fbgemm": 2 * ns})], isa="avx2")
            for ns in (900, 123.456, 100)
        ]
        self.record("--machine", "A quiet machine", *runs)
        recorded = json.loads((self.folder / "results/avx2-2.json").read_text())
        self.assertEqual((recorded["runs"], recorded["machine"]["cpu"]), (3, "A quiet machine"))
        (entry,) = recorded["results"]
        self.assertEqual((entry["threads"], entry["ns"], entry["peers"]), (2, 123.5, {"fbgemm": 246.9}))

    def test_what_gives_no_figures_is_refused(self):
        cases = [result("a", 1, peers={"fbgemm": 2})]
        for message, files in {
            "smoke run": [self.write("smoke.json", cases, smoke=True)],
            "one configuration": [self.write("a.json", cases), self.write("b.json", cases, isa="avx2")],
            "PEERS=1": [self.write("alone.json", [result("a", 1, peers={"one_thread": 2})])],
            "from a GPU": [self.write("gpu.json", [cases[0] | {"device": "cuda"}])],
        }.items():
            self.assertIn(message, self.record(*files, status=2))
        self.assertFalse((self.folder / "results").exists())


class Tables(ToolTest):
    def generate(self, text, *options, status=0):
        page = self.folder / "page.md"
        page.write_text(text, encoding="utf-8")
        self.output = self.run_tool("figures", "--folder", self.folder, *options, page, status=status)
        return page.read_text(encoding="utf-8")

    def test_every_case_weighs_alike_against_the_best_of_fbgemm(self):
        cases = [
            result("a", 1000, peers={"fbgemm": 9000, "fbgemm_64": 8000, "onednn": 1}),
            result("b", 1e6, family="transpose", peers={"fbgemm_gpu": 2e6}),
            result("c", 1000, peers={"pytorch": 1}),
        ]
        self.write("avx512-1.json", cases)
        page = self.generate(region("overall"))
        for row in "has | 2 |", "FBGEMM** | **4.00x** |", "transposes | 8.00x |", "0.95x** | **0** |":
            self.assertIn(row, page)

    def test_only_short_calls_and_exact_products_on_avx2_are_set_apart(self):
        def loss(case, ns=1000, **more):
            return result(case, ns, peers={"fbgemm": ns / 2}, **more)

        cases = [
            loss("short", ns=99),
            loss("int8/M=16,N=1", family="gemm", group="int8, DLRM's layers"),
            loss("int8/M=1,N=1", family="gemm", group="int8, DLRM's layers"),
            loss("f16/M=16,N=1", family="gemm", group="f16, DLRM's layers"),
            loss("3x3/7x7", family="conv_other"),
            loss("depthwise_3x3/7x7", family="conv_other"),
        ]
        self.write("avx2-1.json", cases, isa="avx2")
        self.write("avx512-1.json", cases)
        page = self.generate(region("overall"))
        for row in "| AVX-512 | AVX2 |", "100 ns | 1 | 1 |", "on AVX2 | 0 | 2 |", "| **5** | **3** |":
            self.assertIn(row, page)

    def test_a_loss_to_any_other_library_is_listed(self):
        cases = [
            result("lost/a", 100, level="L3", peers={"fbgemm": 200, "onednn": 80}),
            result("lost/b", 100, level="L3", peers={"fbgemm": 96}),
            result("won/a", 100, peers={"fbgemm": 200, "plain": 1}),
        ]
        self.write("avx512-2.json", [case | {"threads": 2} for case in cases])
        page = self.generate(region("losses"))
        self.assertIn("| Slower, AVX-512, 2 threads | Worst |", page)
        self.assertIn("| `quantize` | lost | L3 | oneDNN | 1 of 2 | 0.80x |", page)
        self.assertNotIn("won", page)

    def test_a_check_fails_on_a_changed_figure_and_writes_nothing(self):
        self.write("avx512-1.json", [result("a", 100, peers={"fbgemm": 200})])
        page = self.generate("Before\n" + region("families", "old\n") + "After\n")
        self.assertRegex(page, r"(?s)^Before\n.*\| `quantize` \| FBGEMM \| 1 \| 2\.00x \|.*After\n$")
        self.assertNotIn("old", page)
        self.generate(page, "--check")
        edited = page.replace("2.00x", "3.00x")
        self.assertEqual(self.generate(edited, "--check", status=1), edited)
        self.assertIn("make bench-figures", self.output)

    def test_bad_regions_and_rows_without_cases_are_refused(self):
        self.generate(region("overall"), status=2)
        self.assertIn("has no results", self.output)
        self.write("avx512-1.json", [result("a", 100, peers={"fbgemm": 200})])
        for message, text in {
            "no region is named": region("unknown"),
            "around each region": "<!-- generated: losses -->\nProse\n" + region("overall"),
            "no case belongs": region("convolutions"),
        }.items():
            self.assertEqual(self.generate(text, status=2), text)
            self.assertIn(message, self.output)
