/* Common collectives, each checked, with small and large messages. With an argument, rank 0 spawns instead. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>

#define LARGE 100000
static int mine[LARGE], all[LARGE];
static char library[MPI_MAX_LIBRARY_VERSION_STRING];

int main(int argc, char **argv) {
    int rank, size, neighbours, number, total;
    MPI_Comm node, children;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1) {
        MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
        if (rank == 0)
            MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &children, MPI_ERRCODES_IGNORE);
        else
            MPI_Barrier(MPI_COMM_WORLD);
        return MPI_Finalize();
    }

    number = rank == 0 ? 7 : 0;
    MPI_Bcast(&number, 1, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Allreduce(&number, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    assert(total == 7 * size);
    MPI_Allgather(&rank, 1, MPI_INT, all, 1, MPI_INT, MPI_COMM_WORLD);
    MPI_Scatter(all, 1, MPI_INT, &number, 1, MPI_INT, size - 1, MPI_COMM_WORLD);
    assert(number == rank);
    MPI_Alltoall(all, 1, MPI_INT, mine, 1, MPI_INT, MPI_COMM_WORLD);
    assert(mine[size - 1] == rank);
    for (int index = 0; index < LARGE; index++)
        mine[index] = index;
    MPI_Reduce(mine, all, LARGE, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    MPI_Bcast(all, LARGE, MPI_INT, 0, MPI_COMM_WORLD);
    assert(all[LARGE - 1] == (LARGE - 1) * size);

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Barrier(node);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Get_library_version(library, &number);
    printf("rank %d of %d shares memory with %d, on %.15s\n", rank, size, neighbours, library);
    return MPI_Finalize();
}
