//! The numbers of a FlexBuffer map, which is how a custom operator holds its options.

use std::collections::BTreeMap;

const MAP: u8 = 9;
/// More options than any operator has.
const MAX_KEYS: usize = 256;

/// `None` if the bytes are no such map. Values of other kinds are left out.
pub(super) fn numbers(bytes: &[u8]) -> Option<BTreeMap<&[u8], f64>> {
    let unsigned = |at: usize, width: usize| {
        let word =
            bytes.get(at..at.checked_add(width)?).filter(|_| matches!(width, 1 | 2 | 4 | 8))?;
        Some(word.iter().rev().fold(0u64, |value, byte| value << 8 | u64::from(*byte)))
    };
    // Offsets point backwards.
    let follow = |at: usize, width: usize| at.checked_sub(unsigned(at, width)? as usize);
    let &[.., packed_type, root_width] = bytes else { return None };
    (packed_type >> 2 == MAP).then_some(())?;
    let (values, width) = (
        follow((bytes.len() - 2).checked_sub(root_width.into())?, root_width.into())?,
        1usize << (packed_type & 3),
    );
    let head = values.checked_sub(3 * width)?;
    let (keys, key_width, count) = (
        follow(head, width)?,
        unsigned(head + width, width)? as usize,
        unsigned(head + 2 * width, width)? as usize,
    );
    let mut found = BTreeMap::new();
    for position in (0..count).take_while(|_| count <= MAX_KEYS && key_width <= 8) {
        let key = bytes
            .get(follow(keys + position * key_width, key_width)?..)?
            .split(|byte| *byte == 0)
            .next()?;
        let (bits, unused) = (unsigned(values + position * width, width)?, 64 - 8 * width);
        let value = match (bytes.get(values + count * width + position)? >> 2, width) {
            (1, _) => ((bits << unused) as i64 >> unused) as f64,
            (2 | 26, _) => bits as f64,
            (3, 4) => f32::from_bits(bits as u32).into(),
            (3, 8) => f64::from_bits(bits),
            _ => continue,
        };
        found.insert(key, value);
    }
    Some(found)
}
