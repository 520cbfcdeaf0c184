"""How kern.gemm() treats the OpenBLAS of scipy-openblas32."""

import shutil
from pathlib import Path

from environments import Environment

START = """
        import ctypes, os, sys
        import numpy as np
        import kern

        def is_mapped(text):
            return text in open("/proc/self/maps").read()

        def multiply():
            ones = np.ones((600, 600), np.float32)
            assert (kern.gemm(ones, ones) == 600).all()
"""


def test_it_is_loaded_by_the_first_product_and_stays_private(from_wheel: Environment) -> None:
    from_wheel.execute(f"""{START}
        kern.min_max(np.ones(3, np.float32))
        assert not is_mapped("scipy_openblas32")
        multiply()
        assert is_mapped("scipy_openblas32") and "scipy_openblas32" not in sys.modules
        assert not hasattr(ctypes.CDLL(None), "scipy_cblas_sgemm")
    """)


def test_the_variable_names_another_library(from_wheel: Environment, tmp_path: Path) -> None:
    folder = shutil.copytree(from_wheel.find("scipy_openblas32/lib"), tmp_path / "named")
    from_wheel.execute(
        f"""{START}
        multiply()
        assert is_mapped(os.environ["KERN_OPENBLAS"]) and not is_mapped("scipy_openblas32")
        """,
        KERN_OPENBLAS=str(folder / "libscipy_openblas.so"),
    )


def test_a_named_library_that_is_missing_is_not_replaced(from_wheel: Environment) -> None:
    message = from_wheel.execute(
        f"""{START}
        try:
            multiply()
        except NotImplementedError as error:
            print(error)
        """,
        KERN_OPENBLAS="libno-such-blas.so",
    )
    assert "KERN_OPENBLAS" in message and "libno-such-blas.so" in message


def test_its_threads_get_no_work_and_their_number_is_restored(from_wheel: Environment) -> None:
    """OpenBLAS hands work for its threads to a callback, if it has one. This one notes that it was called."""
    from_wheel.execute(f"""{START}
        from ctypes import CFUNCTYPE, c_float, c_int, c_size_t, c_void_p
        from threading import Thread
        import scipy_openblas32

        blas, shared_out = scipy_openblas32.dll, []
        Job = CFUNCTYPE(None, c_int, c_void_p, c_int)

        @CFUNCTYPE(None, c_int, Job, c_int, c_size_t, c_void_p, c_int)
        def run_jobs(wait, job, count, job_bytes, jobs, argument):
            shared_out.append(count)
            threads = [Thread(target=job, args=(i, jobs + i * job_bytes, argument)) for i in range(count)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()

        blas.scipy_openblas_set_num_threads(3)
        blas.scipy_openblas_set_threads_callback_function(run_jobs)
        for threads in 1, 2:
            kern.set_num_threads(threads)
            multiply()
        assert not shared_out and blas.scipy_openblas_get_num_threads() == 3

        # The host's own product of that size is shared out, so the callback does work.
        a, c = np.ones((2, 600, 600), np.float32)
        a_data, c_data, one = a.ctypes.data_as(c_void_p), c.ctypes.data_as(c_void_p), c_float(1)
        blas.scipy_cblas_sgemm(101, 111, 111, 600, 600, 600, one, a_data, 600, a_data, 600, one, c_data, 600)
        assert shared_out
    """)


def test_a_forked_child_multiplies(from_wheel: Environment) -> None:
    from_wheel.execute(f"""{START}
        multiply()
        if os.fork() == 0:
            multiply()
            os._exit(0)
        assert os.wait()[1] == 0
    """)
