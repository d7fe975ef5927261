//! Compiles and runs the code in the README and the docs. The suite itself is in `suite/`.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/kernels.md")]
struct Kernels;

#[cfg(doctest)]
#[doc = include_str!("../../docs/groups.md")]
struct Groups;

#[cfg(doctest)]
#[doc = include_str!("../../docs/views.md")]
struct Views;

#[cfg(doctest)]
#[doc = include_str!("../../docs/matrices.md")]
struct Matrices;

#[cfg(doctest)]
#[doc = include_str!("../../docs/algorithms.md")]
struct Algorithms;

#[cfg(doctest)]
#[doc = include_str!("../../docs/opencl.md")]
struct OpenCl;

#[cfg(doctest)]
#[doc = include_str!("../../docs/porting.md")]
struct Porting;

#[cfg(doctest)]
#[doc = include_str!("../../docs/queues.md")]
struct Queues;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tracing.md")]
struct Tracing;

#[cfg(doctest)]
#[doc = include_str!("../../docs/sync.md")]
struct Synchronisation;

#[cfg(doctest)]
#[doc = include_str!("../../docs/graphs.md")]
struct Graphs;

#[cfg(doctest)]
#[doc = include_str!("../../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/interop.md")]
struct Interop;

#[cfg(doctest)]
#[doc = include_str!("../../docs/diagnosis.md")]
struct Diagnosis;

#[cfg(doctest)]
#[doc = include_str!("../../docs/names.md")]
struct Names;
