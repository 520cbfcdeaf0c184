"""The package works after a plain `pip install`, wherever it came from."""

import re

import pytest
from environments import ROOT, Environment


@pytest.fixture(params=["wheel", "sdist", "git", "plain_sdist"])
def installed(request: pytest.FixtureRequest) -> Environment:
    return request.getfixturevalue(f"from_{request.param}")


def test_the_first_example_in_the_readme_prints_what_it_says(installed: Environment) -> None:
    example, *_ = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE
    )
    promised = re.findall(r"# prints (.*)", example)
    assert promised and installed.execute(example).splitlines() == promised


def test_gemm_runs_on_the_openblas_that_pip_installed(installed: Environment) -> None:
    mapped = installed.execute("""
        import numpy as np
        import kern

        a, b = np.random.default_rng(1).integers(-9, 9, (2, 200, 200))
        assert np.array_equal(kern.gemm(a.astype(np.float32), b.astype(np.float32).T), a @ b.T)
        print(open("/proc/self/maps").read())
    """)
    assert str(installed.find("scipy_openblas32/lib/libscipy_openblas*.so")) in mapped
    assert "/libopenblas" not in mapped


def test_the_distribution_is_libkern(installed: Environment) -> None:
    printed = installed.execute("""
        from importlib import metadata
        import kern

        assert metadata.version("libkern") == kern.__version__
        print(*metadata.packages_distributions()["kern"], kern.__file__)
    """)
    assert printed == f"libkern {installed.find('kern/__init__.py')}\n"
