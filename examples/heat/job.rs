//! The processes that `mpirun` started, and every MPI call between them.

use anyhow::{Context, Result, ensure};
use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Root, Source};
use std::time::{Duration, Instant};

/// Where the launchers of MPICH and Open MPI say how many processes they started.
const LAUNCHED: [&str; 2] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"];

/// This process's part in an MPI job. Dropping it finalises MPI, which waits for all ranks, so a rank
/// that fails alone calls `abort` instead.
pub struct Job {
    _universe: Universe,
    pub rank: usize,
    pub ranks: usize,
}

impl Job {
    /// Starts MPI. There is no job if this process is alone.
    pub fn join() -> Result<Option<Self>> {
        // Host tasks call MPI on the runtime's threads, and the main thread may abort meanwhile.
        let (universe, granted) = mpi::initialize_with_threading(Threading::Multiple)
            .context("MPI has started before")?;
        let (rank, ranks) = (universe.world().rank() as usize, universe.world().size() as usize);
        if ranks == 1 {
            ensure!(
                LAUNCHED.iter().flat_map(std::env::var).all(|count| count == "1"),
                "this `mpirun` is not of the MPI that `heat` was built with; use that one's"
            );
            return Ok(None);
        }
        ensure!(
            granted == Threading::Multiple,
            "host tasks need MPI's threading level Multiple, but this MPI grants {granted:?}"
        );
        Ok(Some(Self { _universe: universe, rank, ranks }))
    }

    /// The lowest rank that has failed. All ranks call this together.
    pub fn first_failure(&self, has_failed: bool) -> Option<usize> {
        let (own, mut first) = (if has_failed { self.rank } else { self.ranks }, 0);
        SimpleCommunicator::world().all_reduce_into(&own, &mut first, SystemOperation::min());
        (first < self.ranks).then_some(first)
    }

    /// Whether rank 0 has the same `values`. All ranks call this together.
    pub fn agrees_on<const N: usize>(&self, values: [u32; N]) -> bool {
        let mut first = values;
        SimpleCommunicator::world().process_at_rank(0).broadcast_into(&mut first[..]);
        first == values
    }

    /// Gives rank 0 the line of each rank, and the others nothing. All ranks call this together.
    pub fn gather_lines(&self, line: String) -> Vec<String> {
        let world = SimpleCommunicator::world();
        if self.rank > 0 {
            world.process_at_rank(0).send(line.as_bytes());
            return Vec::new();
        }
        let receive = |rank| world.process_at_rank(rank).receive_vec::<u8>().0;
        let others = (1..world.size()).map(|rank| String::from_utf8_lossy(&receive(rank)).into());
        [line].into_iter().chain(others).collect()
    }

    /// Ends all ranks at once.
    pub fn abort(&self) -> ! {
        // An abort can stop the launcher before it has passed on this rank's message, and MPI has no
        // way to flush it. The launcher has it once the pipe of standard error is empty.
        let deadline = Instant::now() + Duration::from_secs(5);
        while rustix::io::ioctl_fionread(std::io::stderr()).is_ok_and(|it| it > 0)
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        std::thread::sleep(Duration::from_millis(200));
        SimpleCommunicator::world().abort(1)
    }
}

/// Sends cells to ranks and receives cells from ranks, all at once, and waits until that is done.
/// The messages between two ranks arrive in the order in which they were sent.
pub fn exchange<'a>(
    sends: impl IntoIterator<Item = (usize, &'a [f32])>,
    receives: impl IntoIterator<Item = (usize, &'a mut [f32])>,
) {
    let world = SimpleCommunicator::world();
    let process = |rank| world.process_at_rank(rank as mpi::Rank);
    mpi::request::scope(|scope| {
        let receives =
            receives.into_iter().map(|(rank, to)| process(rank).immediate_receive_into(scope, to));
        let sends = sends.into_iter().map(|(rank, from)| process(rank).immediate_send(scope, from));
        for mut request in receives.chain(sends).collect::<Vec<_>>() {
            // MPI's own wait may spin, on a core that a kernel or the other rank needs.
            while let Err(unfinished) = request.test() {
                request = unfinished;
                std::thread::yield_now();
            }
        }
    });
}
