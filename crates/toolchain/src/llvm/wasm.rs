//! LLVM's WebAssembly object is a whole module, which imports its memory and the math functions. So
//! nothing is linked.

use anyhow::{Context, Result};

const HEADER_BYTES: usize = 8;
const IMPORT_SECTION: u8 = 2;
const CUSTOM_SECTION: u8 = 0;
/// The import's name and kind, and limits that say only that it has no least size.
const MEMORY: &[u8] = b"__linear_memory\x02\x00\x00";
/// The same with a most of 4 GiB, without which the runtime could not mark it as shared.
const BOUNDED_MEMORY: &[u8] = b"__linear_memory\x02\x01\x00\x80\x80\x04";

/// Bounds the module's memory, and drops the sections that only a linker reads.
pub fn finish_module(object: &[u8]) -> Result<Vec<u8>> {
    const FAULT: &str = "its WebAssembly is not laid out as expected";
    let (header, mut rest) = object.split_at_checked(HEADER_BYTES).context(FAULT)?;
    let mut module = header.to_vec();
    while let [id, after @ ..] = rest {
        let digits = 1 + after.iter().take_while(|byte| **byte >= 0x80).count();
        let (size, after) = after.split_at_checked(digits).context(FAULT)?;
        let size = size.iter().rev().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f));
        let (body, next) = after.split_at_checked(size).context(FAULT)?;
        let body = match *id {
            IMPORT_SECTION => {
                let at = body.windows(MEMORY.len()).position(|it| it == MEMORY).context(FAULT)?;
                [&body[..at], BOUNDED_MEMORY, &body[at + MEMORY.len()..]].concat()
            }
            _ => body.to_vec(),
        };
        if *id != CUSTOM_SECTION {
            module.extend(section_head(*id, body.len()).into_iter().chain(body));
        }
        rest = next;
    }
    Ok(module)
}

/// What precedes `bytes` of data in a section that engines pass over.
pub fn custom_section_head(name: &str, bytes: usize) -> Vec<u8> {
    [
        &section_head(CUSTOM_SECTION, 1 + name.len() + bytes)[..],
        &[name.len() as u8],
        name.as_bytes(),
    ]
    .concat()
}

/// Its size takes five digits of LEB128, whatever it is.
fn section_head(id: u8, bytes: usize) -> [u8; 6] {
    let digit = |place: usize| (bytes >> (7 * place)) as u8 & 0x7f;
    [id, digit(0) | 0x80, digit(1) | 0x80, digit(2) | 0x80, digit(3) | 0x80, digit(4)]
}
