"""The last rank is lost after one step, and the others go on without it.

$ sley run -n 3 --keep-going python survive.py
"""

import os

import numpy as np
import sley

comm = sley.Communicator.from_env()
first_size = comm.size
while comm.size == first_size:
    gradients = np.ones(4, np.float32)
    try:
        comm.allreduce(gradients)
    except (sley.PeerError, sley.TimedOutError) as error:
        print("going on without", error.ranks)
        comm = comm.shrink()
    if comm.rank == first_size - 1:
        os._exit(0)  # which, to its peers, is a crash

gradients = np.ones(4, np.float32)  # a failed call leaves its output undefined
comm.allreduce(gradients)
np.testing.assert_array_equal(gradients, first_size - 1)
comm.close()
