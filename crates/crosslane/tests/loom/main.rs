//! Runs the shipped timeline, worker pool, inbox, runner and flights under loom.
//!
//! This crate is the runtime's own layers, up to the engine, compiled against loom's `facade` and a
//! small back end. What it cannot show: the spin lock of the inbox, the monitor's timing, and whether
//! a load that is sequentially consistent has to be; see `facade`.

#![allow(dead_code, unused_imports, reason = "the API layer, which uses the rest, is left out")]

#[path = "../../src/base/mod.rs"]
mod base;
#[path = "../../src/command/mod.rs"]
mod command;
#[path = "../../src/engine/mod.rs"]
mod engine;
#[path = "../../src/hal/mod.rs"]
mod hal;
#[path = "../../src/planner/mod.rs"]
mod planner;
#[path = "../../src/primitive/mod.rs"]
mod primitive;
#[path = "../../src/program/mod.rs"]
mod program;
#[path = "../../src/storage/mod.rs"]
mod storage;
#[path = "../../src/timeline/mod.rs"]
mod timeline;
#[path = "../../src/trace/mod.rs"]
mod trace;

mod backend;
mod facade;
mod rig;
mod threads;

mod flights;
mod hand_over;
mod sleep;
mod wake;
