"""Open MPI through ctypes, for ranks that join a real MPI world."""

import ctypes

from .output import refuse, say

LIBRARY = "libmpi.so.40"  # Open MPI 3 to 5


class World:
    """MPI_COMM_WORLD. As by default in MPI, a call that fails ends the process."""

    def __init__(self, ranks: int) -> None:
        """Join, and count the ranks with a collective. Refuses a world of another size."""
        try:
            self._mpi = ctypes.CDLL(LIBRARY, ctypes.RTLD_GLOBAL)  # its plugins look for its symbols
        except OSError as error:
            refuse(f"`mpi: true` needs Open MPI (Debian's libopenmpi3) where the ranks run: {error}")
        self._mpi.MPI_Init(None, None)
        world, integer, add = map(self._handle, ("comm_world", "int", "op_sum"))
        rank, one, counted = ctypes.c_int(), ctypes.c_int(1), ctypes.c_int()
        self._mpi.MPI_Comm_rank(world, ctypes.byref(rank))
        self._mpi.MPI_Allreduce(ctypes.byref(one), ctypes.byref(counted), 1, integer, add, world)
        if counted.value != ranks:
            refuse(
                f"{ranks} ranks were launched, but MPI has {counted.value}; start them with srun --mpi=pmix"
            )
        say(f"simulator: MPI rank {rank.value} of {counted.value}")

    def finalize(self) -> None:
        """Leave. It waits until every other rank does too."""
        self._mpi.MPI_Finalize()

    def _handle(self, name: str) -> object:
        """One of Open MPI's constants, each of which is the address of a variable."""
        return ctypes.byref(ctypes.c_char.in_dll(self._mpi, f"ompi_mpi_{name}"))
