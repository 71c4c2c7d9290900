//! Arithmetic on the lengths of tiles.

/// How many tiles of this length cover an extent.
pub(crate) fn tiles_in(extent: i64, length: i64) -> i64 {
    (extent + length - 1) / length
}
