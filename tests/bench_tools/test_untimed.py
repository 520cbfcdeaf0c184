import os
import subprocess

from support import ToolTest


class Untimed(ToolTest):
    def check(self, header, status):
        (self.folder / "new.h").write_text(header)
        return self.run_tool("untimed", self.folder, os.environ["KERN_BENCH"], status=status)

    def test_a_new_kernel_fails_the_check(self):
        output = self.check(
            """/** Unlike KERN_API kern_in_a_comment(), it is declared. */
            KERN_API kern_status
            kern_softmax(kern_context *ctx);
            KERN_API kern_status kern_softmax_create(kern_context *ctx);
            KERN_API kern_status kern_min_max(kern_context *ctx);
            KERN_API kern_status kern_cache_prefetch(kern_context *ctx);""",
            status=1,
        )
        faults = [line for line in output.splitlines() if "no benchmark" in line]
        self.assertEqual(faults, [f"{self.folder}/new.h: kern_softmax has no benchmark"])

    def test_headers_without_kernels_do_not_pass(self):
        self.assertIn("no header", self.check("", status=2))

    def test_only_what_the_clock_covers_counts(self):
        """These cases also pack weights beforehand, or run the forward before each update."""
        for cases, timed in ("gemm/f16/*", b"kern_linear"), ("tbe_backward/sgd*", b"kern_embedding_update"):
            listing = subprocess.check_output([os.environ["KERN_BENCH"], "--calls", "--filter", cases])
            self.assertEqual({line.split()[-1] for line in listing.splitlines()}, {timed})
