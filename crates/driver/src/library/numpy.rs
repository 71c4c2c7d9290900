//! NumPy's `.npy` arrays, and `.npz` archives of them.

use std::io::{self, Read, Seek, Write};

use tune_ir::{Array, DType};
use tune_toolchain::Port;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: usize = 1 << 16;

struct Header {
    /// Such as `<f4`.
    descriptor: String,
    fortran_order: bool,
    shape: Vec<i64>,
}

/// The descriptor without its byte order.
fn type_code(dtype: DType) -> String {
    let kind = if dtype == DType::Bool { "b" } else { &dtype.name()[..1] };
    format!("{kind}{}", dtype.bytes())
}

fn parse_header(text: &str) -> Option<Header> {
    let text = text.replace('"', "'");
    let after = |key: &str| {
        let rest = text.split_once(&format!("'{key}'"))?.1.trim_start().strip_prefix(':')?;
        Some(rest.trim_start())
    };
    let descriptor = match after("descr")?.strip_prefix('\'') {
        Some(quoted) => quoted.split_once('\'')?.0,
        None => "records",
    };
    let order = after("fortran_order")?;
    let extents = after("shape")?.strip_prefix('(')?.split_once(')')?.0.split(',');
    let extents = extents.map(|extent| extent.trim().trim_end_matches('L'));
    Some(Header {
        descriptor: descriptor.to_owned(),
        fortran_order: ["False", "True"].iter().position(|word| order.starts_with(word))? == 1,
        shape: extents.filter(|e| !e.is_empty()).map(|e| e.parse().ok()).collect::<Option<_>>()?,
    })
}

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
    parse_header(&String::from_utf8_lossy(&text))
}

/// Reads the array for `port`, row-major and little-endian.
pub(super) fn read_array(reader: impl Read, port: &Port) -> Result<Vec<u8>, String> {
    read_checked(reader, "input", port, |dtype| dtype == port.dtype).map(|(_, data)| data)
}

/// Reads what an output should be. Its type may have another width, as a reference's often has.
pub(super) fn read_output(reader: impl Read, port: &Port) -> Result<Array, String> {
    let kind = |dtype: DType| (dtype.is_float(), dtype == DType::Bool);
    let (dtype, data) = read_checked(reader, "output", port, |it| kind(it) == kind(port.dtype))?;
    Ok(Array { dtype, shape: port.shape.clone(), data: data.into() })
}

/// The header is checked first, so no file can ask for more elements than the port has.
fn read_checked(
    mut reader: impl Read,
    role: &str,
    port: &Port,
    accepts: impl Fn(DType) -> bool,
) -> Result<(DType, Vec<u8>), String> {
    let Port { name, dtype, shape, .. } = port;
    let header = read_header(&mut reader)
        .ok_or_else(|| format!("the data for {role} {name:?} is not a NumPy array"))?;
    let code = header.descriptor.trim_start_matches(['<', '>', '|', '=']);
    let found = DType::ALL.into_iter().find(|dtype| type_code(*dtype) == code);
    let accepted = found.filter(|found| accepts(*found));
    let Some(dtype) = accepted.filter(|_| header.shape == *shape) else {
        let found_name = found.map_or(format!("{:?}", header.descriptor), |d| d.name().into());
        let hint = match accepted {
            Some(_) => String::new(),
            None => format!("; convert it with .astype(\"{dtype}\")"),
        };
        return Err(format!(
            "{role} {name:?} must be {dtype} {shape:?}, but it is {found_name} {:?}{hint}",
            header.shape
        ));
    };
    let (port, mut data) = (&Port { dtype, ..port.clone() }, Vec::new());
    // Reading to the end makes an archive check its checksum.
    let read = reader.take(port.bytes() as u64 + 1).read_to_end(&mut data);
    read.map_err(|error| format!("the data for {role} {name:?} is damaged: {error}"))?;
    if data.len() != port.bytes() {
        let fault = if data.len() < port.bytes() { "is cut short" } else { "runs past its shape" };
        return Err(format!("the data for {role} {name:?} {fault}"));
    }
    if header.descriptor.starts_with('>') {
        data.chunks_exact_mut(dtype.bytes()).for_each(<[u8]>::reverse);
    }
    Ok((dtype, if header.fortran_order { to_row_major(&data, port) } else { data }))
}

fn to_row_major(column_major: &[u8], port: &Port) -> Vec<u8> {
    let size = port.dtype.bytes();
    let element = |mut flat: usize| {
        let mut source = 0;
        for extent in port.shape.iter().rev().map(|extent| *extent as usize) {
            source = source * extent + flat % extent;
            flat /= extent;
        }
        &column_major[source * size..][..size]
    };
    (0..column_major.len() / size).flat_map(element).copied().collect()
}

pub(super) fn write_array(writer: &mut impl Write, array: &Array) -> io::Result<()> {
    let shape: String = array.shape.iter().map(|extent| format!("{extent}, ")).collect();
    let code = type_code(array.dtype);
    let text = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape})}}");
    // The data starts at a multiple of 64 bytes, after ten fixed ones and a newline.
    let width = (text.len() + 11).next_multiple_of(64) - 11;
    writer.write_all(&[MAGIC, &[1, 0], &(width as u16 + 1).to_le_bytes()].concat())?;
    writeln!(writer, "{text:width$}")?;
    writer.write_all(&array.data)
}

pub(super) fn write_archive(
    writer: impl Write + Seek,
    arrays: &[(String, Array)],
) -> io::Result<()> {
    let mut archive = ZipWriter::new(writer);
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (name, array) in arrays {
        archive
            .start_file(format!("{name}.npy"), stored.large_file(array.data.len() >= 1 << 31))?;
        write_array(&mut archive, array)?;
    }
    archive.finish()?.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(dtype: DType, shape: &[i64]) -> Port {
        Port { name: "x".into(), dtype, shape: shape.to_vec(), quantization: None }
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
            assert_eq!(read_array(&written[..], &port(dtype, shape)).unwrap(), array.data);
        }
    }

    #[test]
    fn transposed_and_big_endian_arrays_are_converted() {
        let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }";
        let file = file(header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]);
        let read = read_array(&file[..], &port(DType::I16, &[2, 3])).unwrap();
        assert_eq!(read, [1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0]);
    }

    #[test]
    fn a_mismatch_names_the_input_and_both_forms() {
        let file = file("{'descr': '<f8', 'fortran_order': False, 'shape': (2,), }", &[0; 16]);
        let error = read_array(&file[..], &port(DType::F32, &[1, 2])).unwrap_err();
        assert!(error.contains(r#""x" must be float32 [1, 2], but it is float64 [2]"#), "{error}");
    }

    #[test]
    fn a_file_cut_anywhere_is_refused() {
        let file = file("{'descr': '|u1', 'fortran_order': False, 'shape': (3,), }", &[1, 2, 3]);
        for end in 0..file.len() {
            assert!(read_array(&file[..end], &port(DType::U8, &[3])).is_err());
        }
    }
}
