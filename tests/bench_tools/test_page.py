import os
import re
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

from support import ROOT, ToolTest, result


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.attributes, self.texts = html, [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text)


class Report(ToolTest):
    def page_of(self, *files):
        self.run_tool("page", "--output", self.folder / "report.html", *files, status=0)
        return Page((self.folder / "report.html").read_text(encoding="utf-8"))

    def test_files_of_every_kind_make_one_self_contained_page(self):
        fresh = self.folder / "fresh.json"
        command = [os.environ["KERN_BENCH"], "--smoke", "--filter", "gemm/blas*", "--json", fresh]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        bare = [result("f32/n=1000", 10, threads=2), result("f32/n=1000000", 20000, threads=2)]
        gpu = [result("f32/n=1000", 10, device="cuda", bytes=5000, ceiling_ns=4)]
        page = self.page_of(
            ROOT / "tests/fixtures/bench-v1.json",
            fresh,
            self.write("bare.json", bare, isa="avx2"),
            self.write("gpu.json", gpu, machine={"cpu": "Host", "gpu": "Some GPU"}),
        )
        for text in (
            "AMD EPYC, avx512, 1 thread",
            "Some CPU, avx2, 2 threads",
            "Some GPU, cuda",
            "torch 2.13.0",
        ):
            self.assertIn(text, page.texts)
        for text in "1.43x", "92%", "40%", "80 GB/s", "100 G/s", "operations in a call":
            self.assertIn(text, page.texts)
        self.assertIn("times mean nothing", page.html)
        ids = [value for name, value in page.attributes if name == "id"]
        self.assertEqual(len(ids), len(set(ids)))
        links = [value for name, value in page.attributes if name.endswith(("href", "src"))]
        self.assertLessEqual({*links, *re.findall(r"url\((.*?)\)", page.html)}, {f"#{id}" for id in ids})

    def test_a_loss_shows_as_a_win_does_and_the_fastest_peer_counts(self):
        win, loss = result("a", 100, peers={"p": 200}), result("b", 200, peers={"p": 100, "slow": 900})
        page = self.page_of(self.write("r.json", [win, loss]))
        self.assertIn("1.00x, 1 of 2 slower", page.texts)
        self.assertIn('<i class="win" style="left:50.0%;width:25.0%">', page.html)
        self.assertIn('<i class="loss" style="left:25.0%;width:25.0%">', page.html)

    def test_kern_is_not_its_own_peer(self):
        variants = "one_thread", "two_passes", "log_off", "cache_off", "plain"
        cases = [result(name, 100, peers={name: 900}) for name in variants]
        page = self.page_of(self.write("r.json", [*cases, result("a", 200, peers={"p": 100, "log_off": 1})]))
        for text in "0.50x, 1 of 1 slower", "Peers: p", "Against one_thread", "9.00x":
            self.assertIn(text, page.texts)

    def test_names_stay_text(self):
        name = "<b>$\\x^$&lt;型"
        case = result(name, 1, family=name, level=name, peers={name: 2, "\0\ud800": 3})
        path = self.write("r.json", [case], machine={"cpu": name, "peers": {name: name}})
        page = self.page_of(path)
        self.assertNotIn("b", page.tags)
        self.assertIn(f"Against {name}", page.texts)

        chart = self.folder / "chart.svg"
        self.run_tool("page", "--output", chart, path, status=0)
        texts = list(ElementTree.parse(chart).getroot().itertext())
        for text in name, f"{name}, 1 thread", f"Peers: {name}, \ufffd\ufffd":
            self.assertIn(text, texts)

    def test_a_chart_needs_a_peer(self):
        chart, path = self.folder / "chart.svg", self.write("r.json", [result("a", 1)])
        self.assertIn("PEERS=1", self.run_tool("page", "--output", chart, path, status=2))
        self.assertFalse(chart.exists())
