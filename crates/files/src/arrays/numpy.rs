//! NumPy's `.npy` arrays, and `.npz` archives of them.

use std::io::{Read, Seek, Write};

use anyhow::{Context, Result, bail, ensure};
use ndarray::{ArrayViewD, ShapeBuilder};
use ndarray_npy::npy::header::{Header, Layout};
use py_literal::Value;
use tune_ir::{Array, DType};
use tune_loader::Port;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: usize = 1 << 16;
/// The time to parse a header grows exponentially with its nesting. An array of numbers has two.
const MAX_BRACKETS: usize = 8;

/// The descriptor without its byte order.
fn type_code(dtype: DType) -> String {
    // NumPy has no bfloat16, and the packages that add it save it as two raw bytes.
    let kind = match dtype {
        DType::Bool => "b",
        DType::BF16 => "V",
        _ => &dtype.name()[..1],
    };
    format!("{kind}{}", dtype.bytes())
}

/// `ndarray-npy` allocates and parses whatever a file asks for, so the limits come first.
fn read_header(reader: &mut impl Read) -> Option<Header> {
    let (mut start, mut length) = ([0; 8], [0; 4]);
    reader.read_exact(&mut start).ok()?;
    let length_bytes = match start.strip_prefix(MAGIC)? {
        [1, _] => 2,
        [2 | 3, _] => 4,
        _ => return None,
    };
    reader.read_exact(&mut length[..length_bytes]).ok()?;
    let length = Some(u32::from_le_bytes(length) as usize).filter(|n| *n <= MAX_HEADER_BYTES)?;
    let mut text = vec![0; length];
    reader.read_exact(&mut text).ok()?;
    // Python 2 wrote an extent as `3L`.
    let text = str::from_utf8(&text).ok()?.trim_end().replace('L', "") + "\n";
    let framed = [MAGIC, &[3, 0], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
    let is_shallow = text.matches(['(', '[', '{']).count() <= MAX_BRACKETS;
    is_shallow.then(|| Header::from_reader(&mut &framed[..]).ok())?
}

/// Reads the array for `port`, row-major and little-endian.
pub(crate) fn read_array(reader: impl Read, port: &Port) -> Result<Array> {
    read_checked(reader, "input", port, |dtype| dtype == port.dtype)
}

/// Reads what an output should be. Its type may have another width, as a reference's often has.
pub(crate) fn read_output(reader: impl Read, port: &Port) -> Result<Array> {
    let kind = |dtype: DType| (dtype.is_float(), dtype == DType::Bool);
    read_checked(reader, "output", port, |it| kind(it) == kind(port.dtype))
}

/// Reads arrays for `port` that are stacked along one more axis, of at most `most_bytes` in all.
pub(crate) fn read_stacked(
    mut reader: impl Read,
    port: &Port,
    most_bytes: usize,
) -> Result<Vec<Array>> {
    let (name, header) = (&port.name, header_for(&mut reader, "input", port)?);
    let stack = shape_in(&header);
    let (count, port) = match stack.split_first() {
        Some((count, each)) if port.takes(each) => (*count as usize, port.at(each)),
        _ => {
            let shape = port.spelled_shape();
            let comma = if port.shape.is_empty() { "" } else { ", " };
            bail!(
                "input {name:?} is {shape}, so its samples must be [N{comma}{}, but they are {stack:?}",
                &shape[1..]
            )
        }
    };
    ensure!(count > 0, "it has no samples for input {name:?}");
    let bytes = count.saturating_mul(port.bytes().max(1));
    ensure!(
        bytes <= most_bytes,
        "it has {count} samples for input {name:?}; the limit is {}",
        most_bytes / port.bytes().max(1)
    );
    let data =
        read_data(reader, header, "input", &port.at(&stack), |dtype| dtype == port.dtype)?.data;
    let sample = |number: usize| Array {
        dtype: port.dtype,
        shape: port.shape.clone(),
        data: data.slice(number * port.bytes()..(number + 1) * port.bytes()),
    };
    Ok((0..count).map(sample).collect())
}

fn header_for(reader: &mut impl Read, role: &str, port: &Port) -> Result<Header> {
    read_header(reader).with_context(|| {
        format!("the data for {role} {:?} is not a NumPy array of numbers", port.name)
    })
}

fn read_checked(
    mut reader: impl Read,
    role: &str,
    port: &Port,
    accepts: impl Fn(DType) -> bool,
) -> Result<Array> {
    let header = header_for(&mut reader, role, port)?;
    read_data(reader, header, role, port, accepts)
}

/// The header is checked first, so no file can ask for more elements than the port has.
fn read_data(
    reader: impl Read,
    header: Header,
    role: &str,
    port: &Port,
    accepts: impl Fn(DType) -> bool,
) -> Result<Array> {
    let (Port { name, dtype, .. }, shape) = (port, shape_in(&header));
    let descriptor = header.type_descriptor.as_string().map_or("records", String::as_str);
    let code = descriptor.trim_start_matches(['<', '>', '|', '=']);
    let found = DType::ALL.into_iter().find(|dtype| type_code(*dtype) == code);
    let accepted = found.filter(|found| accepts(*found));
    let Some(dtype) = accepted.filter(|_| port.takes(&shape)) else {
        let found_name = found.map_or(format!("{descriptor:?}"), |d| d.name().into());
        let hint = match accepted {
            Some(_) => String::new(),
            None => format!("; convert it with .astype(\"{dtype}\")"),
        };
        bail!("{}{hint}", port.mismatch(role, found_name, &shape));
    };
    let (bytes, mut data) = (Port { dtype, ..port.at(&shape) }.bytes(), Vec::new());
    // Reading to the end makes an archive check its checksum.
    let read = reader.take(bytes as u64 + 1).read_to_end(&mut data);
    read.with_context(|| format!("the data for {role} {name:?} is damaged"))?;
    ensure!(data.len() >= bytes, "the data for {role} {name:?} is cut short");
    ensure!(data.len() == bytes, "the data for {role} {name:?} runs past its shape");
    if descriptor.starts_with('>') {
        data.chunks_exact_mut(dtype.bytes()).for_each(<[u8]>::reverse);
    }
    if header.layout.is_fortran() {
        // An element's bytes are the fastest axis, which is the first in Fortran's order.
        let bytes =
            ArrayViewD::from_shape([vec![dtype.bytes()], header.shape].concat().f(), &data)?;
        let axes: Vec<usize> = (1..bytes.ndim()).chain([0]).collect();
        data = bytes.permuted_axes(axes).iter().copied().collect();
    }
    Ok(Array { dtype, shape, data: data.into() })
}

fn shape_in(header: &Header) -> Vec<i64> {
    header.shape.iter().map(|extent| i64::try_from(*extent).unwrap_or(i64::MAX)).collect()
}

fn extents(shape: &[i64]) -> Vec<usize> {
    shape.iter().map(|extent| *extent as usize).collect()
}

pub(crate) fn write_array(writer: &mut impl Write, array: &Array) -> Result<()> {
    let type_descriptor = Value::String(format!("<{}", type_code(array.dtype)));
    Header { type_descriptor, layout: Layout::Standard, shape: extents(&array.shape) }
        .write(&mut *writer)?;
    Ok(writer.write_all(&array.data)?)
}

pub(crate) fn write_archive(writer: impl Write + Seek, arrays: &[(String, Array)]) -> Result<()> {
    let mut archive = ZipWriter::new(writer);
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (name, array) in arrays {
        archive
            .start_file(format!("{name}.npy"), stored.large_file(array.data.len() >= 1 << 31))?;
        write_array(&mut archive, array)?;
    }
    Ok(archive.finish()?.flush()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(dtype: DType, shape: &[i64]) -> Port {
        Port::new("x", dtype, shape)
    }

    fn file(header: &str, data: &[u8]) -> Vec<u8> {
        [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat()
    }

    #[test]
    fn every_type_is_read_back() {
        for (dtype, shape) in DType::ALL.into_iter().zip([&[][..], &[1], &[1, 1]].iter().cycle()) {
            let (array, mut written) = (Array::from_f64(dtype, shape, [1.0]), Vec::new());
            write_array(&mut written, &array).unwrap();
            assert_eq!((written.len() - array.data.len()) % 64, 0);
            assert_eq!(read_array(&written[..], &port(dtype, shape)).unwrap(), array);
        }
    }

    #[test]
    fn transposed_and_big_endian_arrays_are_converted() {
        let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }";
        let file = file(header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]);
        let read = read_array(&file[..], &port(DType::I16, &[2, 3])).unwrap();
        assert_eq!(read.data[..], [1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0]);
    }

    #[test]
    fn a_mismatch_names_the_input_and_both_forms() {
        let file = file("{'descr': '<f8', 'fortran_order': False, 'shape': (2,), }", &[0; 16]);
        let error = read_array(&file[..], &port(DType::F32, &[1, 2])).unwrap_err().to_string();
        assert!(error.contains(r#""x" must be float32 [1, 2], but it is float64 [2]"#), "{error}");
    }

    #[test]
    fn a_header_from_python_2_is_read_and_a_deeply_nested_one_is_refused() {
        let read = |shape: &str| {
            let header = format!("{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}");
            read_array(&file(&header, &[7, 8])[..], &port(DType::U8, &[1, 2]))
        };
        assert_eq!(read("(1L, 2L)").unwrap().data[..], [7, 8]);
        assert!(read(&("[".repeat(5000) + &"]".repeat(5000))).is_err());
    }

    #[test]
    fn a_file_cut_anywhere_is_refused() {
        let file = file("{'descr': '|u1', 'fortran_order': False, 'shape': (3,), }", &[1, 2, 3]);
        for end in 0..file.len() {
            assert!(read_array(&file[..end], &port(DType::U8, &[3])).is_err());
        }
    }
}
