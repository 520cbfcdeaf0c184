"""Every test in this folder runs with kern in FBGEMM's place, and may import torchrec."""

import kern.fbgemm

kern.fbgemm.install()
