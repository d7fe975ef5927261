//! Simulates particles with short-range forces, through the library of algorithms.

mod world;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use crosslane::prelude::*;
use crosslane_algorithms::prelude::*;
use std::path::{Path, PathBuf};
use std::time::Instant;
use world::{Particle, World};

/// A frame has at most this many pixels along each axis.
const PIXELS: u32 = 512;
/// The check compares all pairs.
const MAX_CHECKED: u32 = 20_000;

/// Simulates soft discs that shear past each other in a periodic square.
#[derive(Parser)]
#[command(name = "particles")]
struct Options {
    /// auto, cpu, cuda:0, ...
    #[arg(long, default_value = "auto")]
    device: String,
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    count: u32,
    #[arg(long, default_value_t = 200)]
    steps: u32,
    /// Writes a frame after every so many steps; 0 writes none.
    #[arg(long, default_value_t = 20)]
    every: u32,
    /// The folder for the frames.
    #[arg(long, default_value = "particle-frames")]
    out: PathBuf,
    /// Compares each step with a plain loop over all pairs, for at most 20,000 particles.
    #[arg(long)]
    verify: bool,
}

/// Draws the particles that move right in red, and the others in blue.
fn write_frame(queue: &Queue, world: &World, path: &Path) -> Result<()> {
    let (side, pixels) = (world.space.side as f32, world.space.side.min(PIXELS));
    let mut counts = queue.zeroed(3 * (pixels as usize).pow(2))?;
    queue.histogram(&world.particles, &mut counts, move |particle: Particle| {
        let [x, y] = particle.place.map(|it| ((it / side * pixels as f32) as u32).min(pixels - 1));
        3 * (y * pixels + x) as usize + if particle.velocity[0] > 0.0 { 0 } else { 2 }
    })?;
    let scale = 160.0 * (pixels * pixels) as f32 / world.particles.len() as f32;
    let colours: Vec<_> =
        queue.download(&counts)?.into_iter().map(|it| (it as f32 * scale) as u8).collect();
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, pixels, pixels);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header()?.write_image_data(&colours)?;
    Ok(std::fs::write(path, bytes)?)
}

/// Checks the last step, which started from `before`. The sums' order differs, and so their last bits.
fn verify(world: &World, before: &[Particle], after: &[Particle]) -> Result<()> {
    for (index, (&own, found)) in before.iter().zip(after).enumerate() {
        let force =
            before.iter().fold([0.0; 2], |sum, other| world.space.add_force(sum, own, *other));
        let (expected, found) = (world.space.advance(own, force).velocity, found.velocity);
        let is_near = (0..2).all(|axis| (expected[axis] - found[axis]).abs() < 1e-4);
        ensure!(is_near, "particle {index} has the velocity {found:?}, not {expected:?}");
    }
    Ok(())
}

fn main() -> Result<()> {
    let options = Options::parse();
    ensure!(
        !options.verify || options.count <= MAX_CHECKED,
        "--verify takes a --count of at most {MAX_CHECKED}"
    );
    if options.every > 0 {
        std::fs::create_dir_all(&options.out)
            .with_context(|| format!("cannot make {}", options.out.display()))?;
    }
    let queue = Device::open(&options.device)?.queue()?;
    println!("device: {}", queue.device());
    let mut world = World::new(&queue, options.count as usize)?;
    let (initial, start) = (world.mean_velocity(&queue)?, Instant::now());
    for step in 1..=options.steps {
        world.step(&queue)?;
        if options.verify {
            verify(&world, &queue.download(&world.next)?, &queue.download(&world.particles)?)?;
        }
        if step.is_multiple_of(options.every) {
            let path = options.out.join(format!("step-{step:06}.png"));
            write_frame(&queue, &world, &path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if step.is_multiple_of(options.steps.div_ceil(10)) {
            queue.wait()?;
            eprintln!("step {step} of {}", options.steps);
        }
    }
    let last = world.mean_velocity(&queue)?;
    println!("time: {:.3} s for {} steps", start.elapsed().as_secs_f64(), options.steps);
    println!(
        "drift of the mean velocity: {:.1e}",
        (last[0] - initial[0]).hypot(last[1] - initial[1])
    );
    if options.verify {
        println!("equal to the loop over all pairs");
    }
    Ok(())
}
