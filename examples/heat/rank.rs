//! What one MPI rank does: it steps its strip of the plate, and rank 0 reports for all.

use crate::Options;
use crate::job::{Job, exchange};
use crate::plate::{Plate, cut};
use crate::simulation::{self, Simulation};
use anyhow::{Context, Result, ensure};
use crosslane::memory::Memory;
use crosslane::{Buffer, Device, Event, Queue};
use crosslane_examples::finish;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

pub fn run(job: Job, options: Result<Options, clap::Error>) -> ExitCode {
    let options = &match (job.first_failure(options.is_err()), options) {
        (None, Ok(options)) => options,
        (first, Err(usage)) if first == Some(job.rank) => {
            drop(job);
            usage.exit()
        }
        // The rank that prints the usage gives the job its status.
        _ => return ExitCode::SUCCESS,
    };
    // A rank that fails aborts the job, or the other ranks would wait for it for ever. After a panic,
    // the hook has already printed the message.
    match catch_unwind(AssertUnwindSafe(|| take_part(&job, options))) {
        Ok(Ok(Outcome::Gathered(cells, device))) => {
            drop(job);
            finish(simulation::verify(&cells, &device, options))
        }
        Ok(Ok(Outcome::Sent)) => ExitCode::SUCCESS,
        Ok(Ok(Outcome::Refused)) => ExitCode::FAILURE,
        Ok(Err(error)) => {
            complain(&job, &error);
            job.abort()
        }
        Err(_) => job.abort(),
    }
}

/// The ways in which all ranks finish together, without an abort.
enum Outcome {
    /// Rank 0 has the last cells of the whole plate.
    Gathered(Vec<f32>, Device),
    Sent,
    /// Some rank could not start, and has said why.
    Refused,
}

fn complain(job: &Job, error: &anyhow::Error) {
    // In one write, so that `mpirun` does not mix it with other lines.
    let line = format!("error: rank {}: {error:#}\n", job.rank);
    eprint!("{line}");
}

fn take_part(job: &Job, options: &Options) -> Result<Outcome> {
    let share = Share::new(job, options);
    let failure = job.first_failure(share.is_err());
    let share = match share {
        Ok(share) if failure.is_none() => share,
        Err(error) if failure == Some(job.rank) => {
            complain(job, &error);
            return Ok(Outcome::Refused);
        }
        _ => return Ok(Outcome::Refused),
    };
    let device = share.wire.device().clone();
    job.gather_lines(device.to_string()).iter().for_each(|device| println!("device: {device}"));
    if job.rank > 0 {
        return share.follow(options).map(|()| Outcome::Sent);
    }
    Ok(Outcome::Gathered(simulation::report(share, options)?, device))
}

/// One rank's strip, and its link to the others.
struct Share {
    rank: usize,
    ranks: usize,
    side: usize,
    plate: Plate,
    /// An in-order queue for all messages, so that the ranks send and receive in the same order.
    wire: Queue,
    /// Both buffers have a row for the rank above and a row for the rank below. A halo row without
    /// such a neighbour stays cold.
    edges: Buffer<f32>,
    halos: Buffer<f32>,
}

impl Share {
    /// All ranks call this together.
    fn new(job: &Job, options: &Options) -> Result<Self> {
        let (rank, ranks, side) = (job.rank, job.ranks, usize::from(options.size));
        ensure!(
            job.agrees_on([options.size.into(), options.steps, options.every]),
            "--size, --steps and --every have to be those of rank 0"
        );
        simulation::check_size(options, ranks, "rank")?;
        let name = options.devices.iter().cycle().nth(rank).context("--devices is empty")?;
        let device = Device::open(name)?;
        let wire = device.queue()?;
        let two_rows = || wire.zeroed_in(Memory::Pinned, 2 * side);
        let (edges, halos) = (two_rows()?, two_rows()?);
        let plate = Plate::new(&[device], side, cut(&(0..side), rank, ranks))?;
        Ok(Self { rank, ranks, side, plate, wire, edges, halos })
    }

    /// Steps along with rank 0, and sends it this strip for each of its snapshots.
    fn follow(mut self, options: &Options) -> Result<()> {
        let mut sent: Option<Event> = None;
        for step in 1..=options.steps {
            self.step()?;
            if step.is_multiple_of(options.every) {
                // Each strip that is not sent yet holds a copy.
                sent.replace(self.send_strip()?).map_or(Ok(()), Event::wait)?;
            }
        }
        self.send_strip()?;
        Ok(self.wire.wait()?)
    }

    fn send_strip(&self) -> crosslane::Result<Event> {
        let strip = self.plate.snapshot(&self.wire)?;
        self.wire.submit(|cmd| cmd.name("gather").host_task(&strip, |it| exchange([(0, it)], [])))
    }
}

impl Simulation for Share {
    /// The trade depends only on the edge rows, so it runs while the interior is computed.
    fn step(&mut self) -> crosslane::Result<()> {
        let Self { rank, ranks, side, .. } = *self;
        let neighbours = [rank.checked_sub(1), Some(rank + 1).filter(|&below| below < ranks)];
        let trade = move |(edges, halos): (&[f32], &mut [f32])| {
            let sends = neighbours.into_iter().zip(edges.chunks(side));
            let receives = neighbours.into_iter().zip(halos.chunks_mut(side));
            exchange(
                sends.filter_map(|(rank, row)| Some((rank?, row))),
                receives.filter_map(|(rank, row)| Some((rank?, row))),
            );
        };
        self.plate.step()?;
        self.plate.read_edges(&self.wire, &mut self.edges)?;
        self.wire.post(|cmd| cmd.name("trade").host_task((&self.edges, &mut self.halos), trade))?;
        self.plate.write_halos(&self.wire, &self.halos)
    }

    /// For rank 0, while the others `follow`.
    fn snapshot(&self, host: &Queue) -> crosslane::Result<Buffer<f32>> {
        let Self { ranks, side, .. } = *self;
        let gather = move |(own, mut whole): (&[f32], &mut [f32])| {
            let mut strips = (0..ranks).filter_map(|rank| {
                Some((rank, whole.split_off_mut(..cut(&(0..side), rank, ranks).len() * side)?))
            });
            strips.by_ref().take(1).for_each(|(_, first)| first.copy_from_slice(own));
            exchange([], strips);
        };
        let (own, mut whole) = (self.plate.snapshot(host)?, host.zeroed(side * side)?);
        self.wire.post(|cmd| cmd.name("gather").host_task((&own, &mut whole), gather))?;
        Ok(whole)
    }
}
