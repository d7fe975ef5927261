//! Runs the shipped code of `sync::protocol` under loom.
//!
//! The tests have limits: loom has no scopes and no load buffering, and its sequentially consistent
//! fences also order the plain accesses around them. The conformance suite tests real devices.

mod barrier;
mod facade;
mod grid;
mod lock;
mod permits;
mod pipe;
mod ring;
mod traffic;
mod turns;
mod wait_group;
