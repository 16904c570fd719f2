//! NVRTC: compiles a source for one problem and one card, with no toolkit header.

use std::ffi::{CStr, CString, c_char, c_int};

use anyhow::{Context, Result, anyhow, ensure};
use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

use super::Geometry;

/// A file's name and text.
pub type File = (&'static str, &'static str);

const HEADERS: [File; 2] =
    [("hardware.cuh", include_str!("hardware.cuh")), ("collective.cuh", include_str!("collective.cuh"))];

/// Kernels that each take one `struct Arguments`.
#[derive(Clone, Debug)]
pub struct Source {
    pub file: File,
    pub headers: &'static [File],
    /// Become macros, as does the geometry.
    pub constants: Vec<(&'static str, usize)>,
    pub geometry: Geometry,
}

pub(super) struct Compiled {
    /// Machine code, or PTX that ends in a zero byte.
    pub image: Vec<u8>,
    pub log: String,
}

/// Loads the library. Nothing else here may be called before this has succeeded.
pub(super) fn version() -> Result<(c_int, c_int)> {
    const FIX: &str = "install NVRTC 12 or later (cuda-nvrtc), or put its folder in LD_LIBRARY_PATH";
    let (mut major, mut minor) = (0, 0);
    // SAFETY: this loads NVRTC, which then writes two numbers.
    unsafe {
        ensure!(sys::is_culib_present(), "libnvrtc cannot be loaded; {FIX}");
        check(sys::nvrtcVersion(&mut major, &mut minor))?;
    }
    ensure!(major >= 12, "NVRTC {major}.{minor} is too old; {FIX}");
    Ok((major, minor))
}

pub(super) fn compile<Arguments>(source: &Source, capability: u32) -> Result<Compiled> {
    // Machine code runs on any driver of its major version. Only a card that is newer than NVRTC gets PTX.
    let known = architectures()?.into_iter().map(|known| known as u32).filter(|&known| known <= capability).max();
    let known = known.with_context(|| {
        format!("this NVRTC has dropped compute capability {}.{}; use NVRTC 12", capability / 10, capability % 10)
    })?;
    let exact = known == capability;
    let Geometry { blocks, threads, shared_bytes, .. } = source.geometry;
    let geometry = [("BLOCKS", blocks), ("THREADS", threads), ("SHARED_BYTES", shared_bytes)];
    let options = (source.constants.iter().chain(&geometry).map(|(name, value)| format!("-D{name}={value}")))
        .chain([format!("--gpu-architecture={}_{known}", if exact { "sm" } else { "compute" }), "--std=c++17".into()]);
    let options = Texts::new(options)?;

    // The driver copies as many bytes as a kernel takes, so this is what makes a launch safe.
    let (name, text) = source.file;
    let guard = format!("static_assert(sizeof(Arguments) == {}, \"the host's differ\");", size_of::<Arguments>());
    let main = Texts::new([format!("{text}\n{guard}\n"), name.to_owned()])?;
    let headers = || HEADERS.iter().chain(source.headers);
    let (names, texts) = (Texts::new(headers().map(|file| file.0))?, Texts::new(headers().map(|file| file.1))?);

    let mut program = Program(std::ptr::null_mut());
    // SAFETY: every text is a C string that outlives its call, and each count is that of its list.
    let (status, log) = unsafe {
        let (text, name, count) = (main.pointers[0], main.pointers[1], names.pointers.len() as c_int);
        let (texts, names) = (texts.pointers.as_ptr(), names.pointers.as_ptr());
        check(sys::nvrtcCreateProgram(&mut program.0, text, name, count, texts, names))?;
        let status = sys::nvrtcCompileProgram(program.0, options.pointers.len() as c_int, options.pointers.as_ptr());
        (status, program.output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?)
    };
    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().trim().to_owned();
    check(status).map_err(|error| anyhow!("cannot compile {name}: {error}\n{log}"))?;
    // SAFETY: the program has compiled, and each pair of functions belongs together.
    let image = unsafe {
        match exact {
            true => program.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN),
            false => program.output(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX),
        }
    };
    Ok(Compiled { image: image?, log })
}

fn architectures() -> Result<Vec<c_int>> {
    let mut count = 0;
    // SAFETY: the list is as long as NVRTC has just said.
    unsafe {
        check(sys::nvrtcGetNumSupportedArchs(&mut count))?;
        let mut architectures = vec![0; count as usize];
        check(sys::nvrtcGetSupportedArchs(architectures.as_mut_ptr()))?;
        Ok(architectures)
    }
}

fn check(status: nvrtcResult) -> Result<()> {
    status.result().map_err(|_| anyhow!("{status:?}"))
}

/// C strings, and the list of pointers to them.
struct Texts {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Texts {
    fn new(texts: impl IntoIterator<Item: Into<Vec<u8>>>) -> Result<Self> {
        let owned = texts.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned })
    }
}

struct Program(nvrtcProgram);

impl Program {
    /// # Safety
    /// `read` must write at most as many bytes as `measure` says.
    unsafe fn output(
        &self,
        measure: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        read: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the caller's promise.
        unsafe {
            check(measure(self.0, &mut size))?;
            let mut bytes = vec![0u8; size];
            check(read(self.0, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: NVRTC refuses a null program, and this one is not used again.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}
