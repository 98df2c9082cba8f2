"""The main job with NumPy: a grouped matmul whose K is split between the ranks, and its allreduce.

$ sley run -n 2 python grouped_matmul.py
"""

import numpy as np
import sley

GROUP_ROWS, K, N = np.array([5, 0, 27]), 512, 256


def main() -> None:
    random = np.random.default_rng(0)  # so that every rank makes the same whole problem
    x = random.standard_normal((GROUP_ROWS.sum(), K), np.float32)
    weights = random.standard_normal((len(GROUP_ROWS), K, N), np.float32)
    y = np.empty((len(x), N), np.float32)

    with sley.Communicator.from_env() as comm:
        own = slice(K * comm.rank // comm.size, K * (comm.rank + 1) // comm.size)
        plan = sley.GroupedMatmul(comm, sley.PackedWeights(weights[:, own]))
        plan.run(y, x[:, own], GROUP_ROWS)

    parts = np.split(x, GROUP_ROWS.cumsum()[:-1])
    expected = np.concatenate([part @ weights[g] for g, part in enumerate(parts)])
    np.testing.assert_allclose(y, expected, atol=1e-3)
    print(f"rank {comm.rank} of {comm.size}: the result matches NumPy's")


if __name__ == "__main__":
    main()
