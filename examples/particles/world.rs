//! Soft discs in a periodic square, and a time step that finds each disc's neighbours through cells.

use bytemuck::{Pod, Zeroable};
use crosslane::{Result, prelude::*};
use crosslane_algorithms::{Random, prelude::*};

/// Particles repel each other within a distance of 1, which is also the side of a cell.
const STIFFNESS: f32 = 100.0;
const TIME_STEP: f32 = 0.01;
const PARTICLES_IN_A_CELL: usize = 2;

#[repr(C, align(16))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Particle {
    pub place: [f32; 2],
    pub velocity: [f32; 2],
}

/// The square, which has `side` cells along each axis.
#[derive(Clone, Copy)]
pub struct Space {
    pub side: u32,
}

impl Space {
    /// With at least three cells along each axis, a cell's eight neighbours are distinct.
    pub fn holding(count: usize) -> Self {
        Self { side: (count / PARTICLES_IN_A_CELL).isqrt().max(3) as u32 }
    }

    fn cell(self, particle: Particle) -> u32 {
        let [x, y] = particle.place.map(|it| (it as u32).min(self.side - 1));
        y * self.side + x
    }

    /// Adds the force of `other` on `own`, which is the exact opposite of that of `own` on `other`.
    pub fn add_force(self, sum: [f32; 2], own: Particle, other: Particle) -> [f32; 2] {
        let side = self.side as f32;
        let [x, y] = [0, 1].map(|axis| {
            let step = own.place[axis] - other.place[axis];
            if step.abs() > side / 2.0 { step - side.copysign(step) } else { step }
        });
        let square = x * x + y * y;
        let push = if square < 1.0 { STIFFNESS * (1.0 - square) * (1.0 - square) } else { 0.0 };
        [sum[0] + push * x, sum[1] + push * y]
    }

    pub fn advance(self, particle: Particle, force: [f32; 2]) -> Particle {
        let side = self.side as f32;
        let velocity = [0, 1].map(|axis| particle.velocity[axis] + TIME_STEP * force[axis]);
        let place = [0, 1].map(|axis| {
            let place = particle.place[axis] + TIME_STEP * velocity[axis];
            place - side * (place / side).floor()
        });
        Particle { place, velocity }
    }
}

/// Gives each occupied cell the range of its particles.
#[kernel]
fn list_cells(
    item: Item,
    occupied: Uniform<usize>,
    cell: &u32,
    len: &usize,
    start: &usize,
    ranges: Scatter<[u32; 2]>,
) {
    if item.index() < *occupied {
        ranges.put(item, *cell as usize, [*start as u32, (start + len) as u32]);
    }
}

#[kernel]
fn interact(
    space: Space,
    own: &Particle,
    all: &[Particle],
    ranges: &[[u32; 2]],
    next: &mut Particle,
) {
    let (side, cell, mut force) = (space.side, space.cell(*own), [0.0; 2]);
    let beside = |at: u32| {
        [at.checked_sub(1).unwrap_or(side - 1), at, if at + 1 < side { at + 1 } else { 0 }]
    };
    for y in beside(cell / side) {
        for x in beside(cell % side) {
            let [start, end] = ranges[(y * side + x) as usize];
            for other in &all[start as usize..end as usize] {
                force = space.add_force(force, *own, *other);
            }
        }
    }
    *next = space.advance(*own, force);
}

pub struct World {
    pub space: Space,
    pub particles: Buffer<Particle>,
    /// After a step, the particles as they were before it, in their new order.
    pub next: Buffer<Particle>,
    /// The cell of each particle.
    cells: Buffer<u32>,
    /// For each occupied cell: its number, how many particles it has, and the first of them.
    runs: (Buffer<u32>, Buffer<usize>, Buffer<usize>),
    ranges: Buffer<[u32; 2]>,
}

impl World {
    /// Particles at random places. Those in a band across the middle move against the others.
    pub fn new(queue: &Queue, count: usize) -> Result<Self> {
        let (space, mut particles) = (Space::holding(count), queue.zeroed(count)?);
        queue.generate(&mut particles, move |index| {
            let [x, y] = [0, 1].map(|axis| Random::new(1).stream(axis).uniform(index));
            let velocity = [if (y - 0.5).abs() < 0.25 { 20.0 } else { -10.0 }, 0.0];
            Particle { place: [x, y].map(|it| it * space.side as f32), velocity }
        })?;
        Ok(Self {
            space,
            particles,
            next: queue.zeroed(count)?,
            cells: queue.zeroed(count)?,
            runs: (queue.zeroed(count)?, queue.zeroed(count)?, queue.zeroed(count)?),
            ranges: queue.zeroed((space.side as usize).pow(2))?,
        })
    }

    /// Submits one step, and waits for nothing: the number of occupied cells stays on the device.
    pub fn step(&mut self, queue: &Queue) -> Result<()> {
        let (space, (occupied, lengths, starts)) = (self.space, &mut self.runs);
        queue.sort_by_key(&mut self.particles, move |particle| space.cell(particle))?;
        queue.map(&self.particles, &mut self.cells, move |particle| space.cell(particle))?;
        let count = queue.run_lengths(&self.cells, (&mut *occupied, &mut *lengths))?;
        queue.exclusive_scan(count.first_of(&*lengths), &mut *starts, 0, |a, b| a + b)?;
        queue.memset(0, &mut self.ranges)?;
        queue.launch(list_cells(&*count, &*occupied, &*lengths, &*starts, &mut self.ranges))?;
        queue.launch(interact(
            space,
            &self.particles,
            &self.particles,
            &self.ranges,
            &mut self.next,
        ))?;
        std::mem::swap(&mut self.particles, &mut self.next);
        Ok(())
    }

    pub fn mean_velocity(&self, queue: &Queue) -> Result<[f64; 2]> {
        let velocity = |particle: Particle| particle.velocity.map(f64::from);
        let sum = queue
            .map_reduce(&self.particles, [0.0; 2], velocity, |a, b| [a[0] + b[0], a[1] + b[1]])?;
        Ok(sum.read(queue)?.map(|it| it / self.particles.len() as f64))
    }
}
