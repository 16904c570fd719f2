//! The conjugate-gradient benchmark: what a user asks for ([`Request`]) and what then runs ([`Spec`]).

mod candidate;
mod case;
mod request;
mod spec;
mod suite;

pub use candidate::Candidate;
pub use case::{Case, Fixture, Storage};
pub use request::{Request, SamplingRequest, SolverRequest};
pub use spec::{Algorithm, Comparison, Device, ExecutionMode, Preconditioner, Sampling, Scope, Solver, Spec};
pub use suite::SUITES;

#[cfg(test)]
mod tests;
