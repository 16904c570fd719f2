//! Reads a user's model from a NumPy `.npz`: `h` (nh, np, np), and optionally `ir` (steps, np).

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use quartet_campaign::workload::step::{MAX_COEFFICIENTS, Shape};
use zip::ZipArchive;

use super::model::Model;

const HOW: &str = "save it with numpy.savez(FILE, h=h, ir=ir)";

/// `narrowest` is the fewest bits that the model will be rounded to.
pub fn read(path: &Path, narrowest: u32) -> Result<Model<f64>> {
    let largest = if narrowest == 32 { f64::from(f32::MAX) } else { f64::MAX };
    let file = File::open(path).context("cannot open it");
    file.and_then(|file| parse(BufReader::new(file), largest)).with_context(|| format!("--pack {}", path.display()))
}

fn parse(file: impl Read + Seek, largest: f64) -> Result<Model<f64>> {
    let mut archive = ZipArchive::new(file).map_err(|error| anyhow!("not a NumPy .npz ({error}); {HOW}"))?;
    let Some(h) = Array::read(&mut archive, "h", largest)? else { bail!("it has no array named `h`; {HOW}") };
    let (nh, np) = match h.shape[..] {
        [nh, np, inputs] if inputs == np => (nh, np),
        _ => bail!("`h` has shape {:?}; it must be (nh, np, np)", h.shape),
    };
    let shape = Shape::checked(np, nh).map_err(|message| anyhow!("`h`: {message}"))?;
    let by_output = (0..np).flat_map(|output| (0..nh).map(move |tap| (output, tap)));
    let h = by_output.flat_map(|(output, tap)| h.line([tap, output])).collect();

    let ir = match Array::read(&mut archive, "ir", largest)? {
        None => Vec::new(),
        Some(ir) => match ir.shape[..] {
            [steps, ports] if steps > 0 && ports == np => (0..steps).flat_map(|step| ir.line([step])).collect(),
            _ => bail!("`ir` has shape {:?}; it must be (steps, {np}) with at least one step, or left out", ir.shape),
        },
    };
    Ok(Model { shape, h, ir })
}

struct Array {
    shape: Vec<usize>,
    strides: Vec<usize>,
    values: Vec<f64>,
}

impl Array {
    fn read(archive: &mut ZipArchive<impl Read + Seek>, name: &str, largest: f64) -> Result<Option<Self>> {
        let entry = format!("{name}.npy");
        let Some(index) = archive.index_for_name(&entry) else {
            let shouted = archive.index_for_name(&format!("{}.npy", name.to_uppercase()));
            ensure!(shouted.is_none(), "rename the array `{}` to `{name}`", name.to_uppercase());
            return Ok(None);
        };
        let array = Self::decode(BufReader::new(archive.by_index(index)?)).with_context(|| format!("`{name}`"))?;
        if let Some(at) = array.values.iter().position(|value| value.is_nan() || value.abs() > largest) {
            let index = Vec::from_iter(array.strides.iter().zip(&array.shape).map(|(stride, size)| at / stride % size));
            let value = array.values[at];
            let fix = if value.is_finite() { "it overflows fp32, so pass --dtype 64" } else { "make it finite" };
            bail!("`{name}{index:?}` is {value:e}; {fix}");
        }
        Ok(Some(array))
    }

    fn decode(mut reader: impl BufRead) -> Result<Self> {
        let Header { descr, fortran_order, shape } = Header::read(&mut reader).context("not a NumPy array")?;
        let sizes = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
        ensure!(
            sizes.is_some_and(|count| count <= MAX_COEFFICIENTS),
            "its shape {shape:?} passes the limit of {MAX_COEFFICIENTS} values; use a smaller model"
        );
        let count = shape.iter().product();
        let values = match descr.as_str() {
            "<f8" => numbers(reader, count, f64::from_le_bytes),
            ">f8" => numbers(reader, count, f64::from_be_bytes),
            "<f4" => numbers(reader, count, |bytes| f32::from_le_bytes(bytes).into()),
            ">f4" => numbers(reader, count, |bytes| f32::from_be_bytes(bytes).into()),
            _ => bail!("its type is {descr:?}, not float32 or float64; convert it with .astype(\"float64\")"),
        };
        let stride = |axis: usize| if fortran_order { &shape[..axis] } else { &shape[axis + 1..] }.iter().product();
        let strides = (0..shape.len()).map(stride).collect();
        Ok(Self { shape, strides, values: values.context("the file is damaged; save or copy it again")? })
    }

    /// The values along the last axis, at these indices on the others.
    fn line<const N: usize>(&self, at: [usize; N]) -> impl Iterator<Item = f64> {
        let start: usize = at.iter().zip(&self.strides).map(|(index, stride)| index * stride).sum();
        self.values[start..].iter().step_by(self.strides[N]).take(self.shape[N]).copied()
    }
}

fn numbers<const N: usize>(
    mut reader: impl BufRead,
    count: usize,
    decode: impl Fn([u8; N]) -> f64,
) -> Result<Vec<f64>> {
    let mut bytes = [0; N];
    let values = (0..count).map(|_| reader.read_exact(&mut bytes).map(|()| decode(bytes))).collect::<Result<_, _>>()?;
    // Reaching the end also tests the archive's checksum.
    ensure!(reader.fill_buf()?.is_empty(), "it is longer than its shape");
    Ok(values)
}

/// The start of an `.npy` file: `{'descr': '<f8', 'fortran_order': False, 'shape': (2, 3), }`.
struct Header {
    descr: String,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    fn read(reader: &mut impl Read) -> Option<Self> {
        let (mut magic, mut length) = ([0; 8], [0; 4]);
        reader.read_exact(&mut magic).ok().filter(|()| magic.starts_with(b"\x93NUMPY"))?;
        reader.read_exact(&mut length[..if magic[6] == 1 { 2 } else { 4 }]).ok()?;
        let mut text = vec![0; u16::try_from(u32::from_le_bytes(length)).ok()?.into()];
        reader.read_exact(&mut text).ok()?;
        let text = String::from_utf8_lossy(&text);
        let after = |key: &str| Some(text.split_once(&format!("'{key}':"))?.1.trim_start());
        let sizes = after("shape")?.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
        Some(Self {
            descr: after("descr")?.split_once(',')?.0.trim_matches('\'').to_owned(),
            fortran_order: after("fortran_order")?.starts_with("True"),
            shape: sizes.filter(|size| !size.is_empty()).map(|size| size.parse().ok()).collect::<Option<_>>()?,
        })
    }
}
