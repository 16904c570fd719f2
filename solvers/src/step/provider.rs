//! Opens the provider that was named, or fails. No other is ever tried.

use std::io;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use quartet_campaign::workload::step::{self, EvidenceClass, Spec};
use quartet_host::affinity;
use serde_json::{Value, json};

use super::engine::Engine;
use super::gemv::Gemv;
use super::model::Model;
use super::real::Real;
use super::{native, seat};
use crate::blas::OpenBlas;

#[derive(Clone, Copy)]
pub enum Provider {
    OpenBlas(&'static OpenBlas),
    Native,
}

impl Provider {
    pub fn open(spec: &Spec) -> Result<Self> {
        if spec.provider == step::Provider::Native {
            return Ok(Self::Native);
        }
        let formal = spec.evidence_class == EvidenceClass::Formal;
        // On one CPU, OpenBLAS starts no pool. Even idle, one would make the locks in every call atomic.
        let blas = seat::restoring(|| {
            affinity::pin(&affinity::current()?[..1])?;
            OpenBlas::load().context("the openblas provider needs libopenblas0-pthread or its like")
        })?;
        let built_with = |option: &str| blas.config.split(' ').any(|word| word == option);
        ensure!(
            !formal || built_with("DYNAMIC_ARCH"),
            "formal evidence needs a DYNAMIC_ARCH OpenBLAS, but this is `{}`; \
             install libopenblas0-pthread, or pass --evidence-class diagnostic",
            blas.config
        );
        ensure!(
            !formal || forced_core().is_none(),
            "formal evidence needs the kernels that OpenBLAS picks itself, but OPENBLAS_CORETYPE is set; \
             unset it, or pass --evidence-class diagnostic"
        );
        // OpenMP keeps a thread count for each calling thread, which OpenBLAS's own setting does not reach.
        ensure!(
            !built_with("USE_OPENMP") || std::env::var_os("OMP_NUM_THREADS").is_some_and(|threads| threads == "1"),
            "this OpenBLAS uses OpenMP and could split a row between threads; \
             set OMP_NUM_THREADS=1, or install libopenblas0-pthread"
        );
        Ok(Self::OpenBlas(blas))
    }

    pub fn describe(self) -> Value {
        match self {
            Self::OpenBlas(blas) => json!({
                "name": "openblas",
                "config": blas.config,
                "core": blas.core,
                "forced_core": forced_core(),
                "threads_per_call": 1,
            }),
            Self::Native => json!({ "name": "native", "vector_bits": native::vector_bits() }),
        }
    }

    pub fn engine<T: Real>(self, model: &Model<T>, rows: Range<usize>) -> io::Result<Box<dyn Engine<T>>> {
        match self {
            Self::OpenBlas(blas) => Ok(Box::new(Gemv::new(blas, model, rows)?)),
            Self::Native => native::engine(model, rows),
        }
    }

    /// Runs `row` with every GEMV on its calling thread, and then restores the library's thread count.
    pub fn single_threaded<R>(self, row: impl FnOnce() -> Result<R>) -> Result<R> {
        const FIX: &str = "reinstall OpenBLAS from libopenblas0-pthread";
        let Self::OpenBlas(blas) = self else { return row() };
        let before = blas.threads();
        blas.set_threads(1).with_context(|| format!("cannot keep each row on one thread ({FIX})"))?;
        let result = row();
        blas.set_threads(before).with_context(|| format!("cannot restore OpenBLAS's threads ({FIX})"))?;
        result
    }
}

fn forced_core() -> Option<String> {
    std::env::var_os("OPENBLAS_CORETYPE").map(|core| core.to_string_lossy().into_owned())
}
