//! The specs and defaults of the built-in workloads.
