"""Common collectives under mpi4py, each checked."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
number, total = array("i", [7 if world.rank == 0 else 0]), array("i", [0])
world.Bcast(number)
world.Allreduce(number, total)
assert total[0] == 7 * world.size
assert world.scatter(world.gather(world.rank)) == world.rank
assert world.alltoall(world.allgather(world.rank)) == [world.rank] * world.size
node = world.Split_type(MPI.COMM_TYPE_SHARED)
world.Barrier()
print(f"rank {world.rank} of {world.size} shares memory with {node.allreduce(1)}, on {MPI.Get_library_version()[:15]}")
