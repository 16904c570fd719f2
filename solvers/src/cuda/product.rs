//! y = A·x by NVIDIA's libraries: cuBLAS for a dense matrix and cuSPARSE for a sparse one.

use std::ffi::{c_int, c_void};
use std::fmt::Debug;
use std::ptr::null_mut;

use anyhow::{Context, Result, anyhow, ensure};
use cudarc::cublas::sys as blas;
use cudarc::cusparse::sys as sparse;

use super::{Buffer, Region, Stream};

const DOUBLE: sparse::cudaDataType = sparse::cudaDataType::CUDA_R_64F;
const PLAIN: sparse::cusparseOperation_t = sparse::cusparseOperation_t::CUSPARSE_OPERATION_NON_TRANSPOSE;
/// The one that gives the same bits on every call, as the gate on iteration counts needs.
const ALGORITHM: sparse::cusparseSpMVAlg_t = sparse::cusparseSpMVAlg_t::CUSPARSE_SPMV_CSR_ALG2;
const ONE: *const f64 = &1.0;
const ZERO: *const f64 = &0.0;

/// A square matrix on a card: row-major values, or CSR where it has a pattern.
pub struct Operand {
    pub size: usize,
    pub values: Buffer<f64>,
    /// Each row's start, and each value's column.
    pub pattern: Option<[Buffer<u32>; 2]>,
}

/// A library's handles for one matrix on one stream, both of which must outlive it. Those not in use are null.
pub struct Product {
    size: c_int,
    values: u64,
    dense: blas::cublasHandle_t,
    sparse: sparse::cusparseHandle_t,
    matrix: sparse::cusparseSpMatDescr_t,
    vectors: [sparse::cusparseDnVecDescr_t; 2],
    scratch: Option<Buffer<u8>>,
}

impl Product {
    /// The name of the library for such a matrix, once it is loaded.
    pub fn library(is_sparse: bool) -> Result<&'static str> {
        // SAFETY: this only loads NVIDIA's library.
        let (name, present) = unsafe {
            if is_sparse { ("cusparse", sparse::is_culib_present()) } else { ("cublas", blas::is_culib_present()) }
        };
        ensure!(present, "lib{name} cannot be loaded; install it, or put its folder in LD_LIBRARY_PATH");
        Ok(name)
    }

    pub fn new(stream: &Stream, operand: &Operand) -> Result<Self> {
        Self::library(operand.pattern.is_some())?;
        let mut product = Self {
            size: operand.size.try_into()?,
            values: operand.values.address(),
            dense: null_mut(),
            sparse: null_mut(),
            matrix: null_mut(),
            vectors: [null_mut(); 2],
            scratch: None,
        };
        let queue = stream.enter()?;
        match &operand.pattern {
            Some(pattern) => product.describe(stream, pattern)?,
            // SAFETY: the library is loaded and the stream alive; the handle is written before it is used.
            None => unsafe {
                check(blas::cublasCreate_v2(&mut product.dense).result())?;
                check(blas::cublasSetStream_v2(product.dense, queue.cast()).result())?;
            },
        }
        Ok(product)
    }

    fn describe(&mut self, stream: &Stream, [starts, columns]: &[Buffer<u32>; 2]) -> Result<()> {
        let entries = c_int::try_from(columns.all().length).context("cuSPARSE takes fewer than 2³¹ entries")?;
        let (size, index) = (i64::from(self.size), sparse::cusparseIndexType_t::CUSPARSE_INDEX_32I);
        // The descriptions need vectors from the start. Each product names its own.
        let stand_in = || Buffer::<f64>::unwritten(stream, size as usize);
        let stand_ins = [stand_in()?, stand_in()?];
        let mut bytes = 0;
        // SAFETY: the library is loaded, each handle is written before it is used, and the sizes are the buffers'.
        unsafe {
            check(sparse::cusparseCreate(&mut self.sparse).result())?;
            check(sparse::cusparseSetStream(self.sparse, stream.enter()?.cast()).result())?;
            let (starts, columns, values) = (at(starts.address()), at(columns.address()), at(self.values));
            let (matrix, base) = (&mut self.matrix, sparse::cusparseIndexBase_t::CUSPARSE_INDEX_BASE_ZERO);
            let entries = entries.into();
            let made = sparse::cusparseCreateCsr(
                matrix, size, size, entries, starts, columns, values, index, index, base, DOUBLE,
            );
            check(made.result())?;
            for (vector, stand_in) in self.vectors.iter_mut().zip(&stand_ins) {
                check(sparse::cusparseCreateDnVec(vector, size, at(stand_in.address()), DOUBLE).result())?;
            }
            let Self { sparse: handle, matrix, vectors: [x, y], .. } = *self;
            let (one, zero) = (ONE.cast(), ZERO.cast());
            let sized =
                sparse::cusparseSpMV_bufferSize(handle, PLAIN, one, matrix, x, zero, y, DOUBLE, ALGORITHM, &mut bytes);
            check(sized.result())?;
        }
        self.scratch = Some(Buffer::unwritten(stream, bytes)?);
        Ok(())
    }

    /// Queues y = A·x on the stream that this was made for.
    pub fn apply(&self, stream: &Stream, x: Region<f64>, y: Region<f64>) -> Result<()> {
        let Self { size, sparse: handle, matrix, vectors: [input, output], .. } = *self;
        assert!(x.length == size as usize && y.length == x.length);
        stream.enter()?;
        let (x, y) = (at(x.address), at(y.address));
        let Some(scratch) = &self.scratch else {
            // Row-major is the transpose of what cuBLAS expects.
            let (rows, values) = (blas::cublasOperation_t::CUBLAS_OP_T, at(self.values).cast());
            // SAFETY: the handle is alive, and the lengths were just checked.
            let status = unsafe {
                blas::cublasDgemv_v2(self.dense, rows, size, size, ONE, values, size, x.cast(), 1, ZERO, y.cast(), 1)
            };
            return check(status.result());
        };
        // SAFETY: the handles are alive, the lengths were just checked, and the scratch is as large as was asked.
        unsafe {
            check(sparse::cusparseDnVecSetValues(input, x).result())?;
            check(sparse::cusparseDnVecSetValues(output, y).result())?;
            let (one, zero, scratch) = (ONE.cast(), ZERO.cast(), at(scratch.address()));
            check(
                sparse::cusparseSpMV(handle, PLAIN, one, matrix, input, zero, output, DOUBLE, ALGORITHM, scratch)
                    .result(),
            )
        }
    }
}

impl Drop for Product {
    fn drop(&mut self) {
        // SAFETY: a handle that is not null came from its loaded library, and is destroyed once.
        unsafe {
            for vector in self.vectors.into_iter().filter(|vector| !vector.is_null()) {
                sparse::cusparseDestroyDnVec(vector);
            }
            if !self.matrix.is_null() {
                sparse::cusparseDestroySpMat(self.matrix);
            }
            if !self.sparse.is_null() {
                sparse::cusparseDestroy(self.sparse);
            }
            if !self.dense.is_null() {
                blas::cublasDestroy_v2(self.dense);
            }
        }
    }
}

fn at(address: u64) -> *mut c_void {
    std::ptr::without_provenance_mut(address as usize)
}

fn check(result: Result<(), impl Debug>) -> Result<()> {
    result.map_err(|error| anyhow!("NVIDIA's library failed: {error:?}"))
}
