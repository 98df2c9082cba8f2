"""An allreduce, and a tile that each rank puts into the next one's window.

$ sley run -n 3 python exchange.py
"""

import numpy as np
import sley


def pass_tile(comm: sley.Communicator) -> None:
    following, previous = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    source = np.full((32, 4), comm.rank, np.float32)

    window = sley.Window(comm, 1 << 20)
    flags = np.frombuffer(window.memory(), np.int64, count=8)
    tile = np.frombuffer(window.memory(), np.float32, count=1024, offset=64).reshape(32, 32)
    window.put_signal(tile[:, :4], source, flags[:1], 1, following)
    window.wait(flags[:1], 1, senders=[previous])

    np.testing.assert_array_equal(tile[:, :4], previous)
    comm.barrier()


with sley.Communicator.from_env() as comm:
    data = np.full(4, comm.rank, np.float32)
    comm.allreduce(data)  # in place; or allreduce(dst, src, op=sley.Op.MAX)
    np.testing.assert_array_equal(data, sum(range(comm.size)))
    pass_tile(comm)
    print(f"rank {comm.rank}: the results are right")
