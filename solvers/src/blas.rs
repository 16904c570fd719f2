//! OpenBLAS, loaded at run time so that nothing else needs it installed.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsString, c_char, c_int};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use libloading::Library;

const ROW_MAJOR: c_int = 101;
const NO_TRANSPOSE: c_int = 111;
const LOWER: c_int = 122;

type Symv = unsafe extern "C" fn(c_int, c_int, c_int, f64, *const f64, c_int, *const f64, c_int, f64, *mut f64, c_int);
type Gemv<T> = unsafe extern "C" fn(c_int, c_int, c_int, c_int, T, *const T, c_int, *const T, c_int, T, *mut T, c_int);
type Text = unsafe extern "C" fn() -> *const c_char;

pub struct OpenBlas {
    /// The version and build options.
    pub config: String,
    /// The processor whose kernels OpenBLAS chose.
    pub core: String,
    set_threads: unsafe extern "C" fn(c_int),
    get_threads: unsafe extern "C" fn() -> c_int,
    dsymv: Symv,
    sgemv: Gemv<f32>,
    dgemv: Gemv<f64>,
    _library: Library,
}

impl OpenBlas {
    /// The system's OpenBLAS, or the file that `QUARTET_OPENBLAS` names. It stays loaded.
    pub fn load() -> Result<&'static Self> {
        static LOADED: OnceLock<Result<OpenBlas>> = OnceLock::new();
        let loaded = LOADED.get_or_init(|| {
            Self::open(std::env::var_os("QUARTET_OPENBLAS").unwrap_or_else(|| "libopenblas.so.0".into()))
                .context("cannot load OpenBLAS (install it, or name its library in QUARTET_OPENBLAS)")
        });
        loaded.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    fn open(path: OsString) -> Result<Self> {
        // SAFETY: the types are those of OpenBLAS's cblas.h with 32-bit integers, which is checked before any of
        // them is passed. Both texts are static C strings, and `_library` keeps the functions mapped.
        unsafe {
            let library = Library::new(path)?;
            let text = |name: &[u8]| -> Result<String> {
                Ok(CStr::from_ptr(library.get::<Text>(name)?()).to_string_lossy().trim().to_owned())
            };
            let config = text(b"openblas_get_config")?;
            ensure!(!config.contains("USE64BITINT"), "this build takes 64-bit integers; use the ordinary one");
            Ok(Self {
                config,
                core: text(b"openblas_get_corename")?,
                set_threads: *library.get(b"openblas_set_num_threads")?,
                get_threads: *library.get(b"openblas_get_num_threads")?,
                dsymv: *library.get(b"cblas_dsymv")?,
                sgemv: *library.get(b"cblas_sgemv")?,
                dgemv: *library.get(b"cblas_dgemv")?,
                _library: library,
            })
        }
    }

    /// The size of OpenBLAS's own thread pool.
    pub fn threads(&self) -> u32 {
        // SAFETY: it only reads a setting.
        unsafe { (self.get_threads)() as u32 }
    }

    /// Sizes the pool for the whole process, and reads the size back.
    pub fn set_threads(&self, threads: u32) -> Result<()> {
        // SAFETY: OpenBLAS clamps any value.
        unsafe { (self.set_threads)(threads as c_int) };
        ensure!(self.threads() == threads, "asked OpenBLAS for {threads} threads, but it runs {}", self.threads());
        Ok(())
    }

    /// y = A·x for a symmetric row-major matrix, reading its lower triangle.
    pub fn symv(&self, matrix: &[f64], x: &[f64], y: &mut [f64]) {
        assert!(y.len() == x.len() && matrix.len() == x.len() * x.len());
        let n = x.len() as c_int;
        // SAFETY: the lengths were just checked, and a square that fits in memory has a side that fits a c_int.
        unsafe { (self.dsymv)(ROW_MAJOR, LOWER, n, 1.0, matrix.as_ptr(), n, x.as_ptr(), 1, 0.0, y.as_mut_ptr(), 1) }
    }

    /// y = A·x for a row-major matrix.
    #[inline]
    pub fn sgemv(&self, matrix: &[f32], x: &[f32], y: &mut [f32]) {
        gemv(self.sgemv, matrix, x, y);
    }

    #[inline]
    pub fn dgemv(&self, matrix: &[f64], x: &[f64], y: &mut [f64]) {
        gemv(self.dgemv, matrix, x, y);
    }
}

#[inline]
fn gemv<T: From<u8>>(call: Gemv<T>, matrix: &[T], x: &[T], y: &mut [T]) {
    assert!(matrix.len() == y.len() * x.len() && matrix.len() <= c_int::MAX as usize);
    let (m, n, one, zero) = (y.len() as c_int, x.len() as c_int, 1.into(), 0.into());
    // SAFETY: the lengths were just checked.
    unsafe { call(ROW_MAJOR, NO_TRANSPOSE, m, n, one, matrix.as_ptr(), n, x.as_ptr(), 1, zero, y.as_mut_ptr(), 1) }
}
