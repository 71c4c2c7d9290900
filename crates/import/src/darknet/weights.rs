//! The floats of a `.weights` file, handed out in the order in which layers ask for them.

use std::path::Path;

use bytes::Bytes;
use tune_graph::{Graph, Result, View, check_shape, ensure, invalid};
use tune_ir::{Array, DType};

use crate::file::{MAX_WEIGHT_BYTES, read_file};

/// Bounds the weights that are made up for a `.cfg` alone.
const MAX_SEEDED_BYTES: usize = 1 << 31;
/// Major, minor and revision, each of four bytes.
const VERSION_BYTES: usize = 12;

pub(super) struct Weights<'a> {
    /// `None` if the weights are seeded.
    file: Option<(&'a Path, Bytes)>,
    /// The bytes asked for so far, with the header.
    used: usize,
    /// Early files hold a connected layer's matrix with inputs first.
    pub is_transposed: bool,
}

impl<'a> Weights<'a> {
    pub fn open(path: Option<&'a Path>) -> Result<Weights<'a>> {
        let Some(path) = path else {
            return Ok(Weights { file: None, used: 0, is_transposed: false });
        };
        let bytes = read_file(path, MAX_WEIGHT_BYTES)
            .map_err(|error| error.at(format!("the weights {}", path.display())))?;
        let [major, minor, _, ..] = bytes.as_chunks().0 else {
            return Err(invalid!(
                "the weights {} have {} bytes, too few for a header",
                path.display(),
                bytes.len()
            ));
        };
        let (major, minor) = (u32::from_le_bytes(*major), u32::from_le_bytes(*minor));
        let is_transposed = major.max(minor) > 1000;
        // The count of images seen grew to 64 bits in version 0.2.
        let seen_bytes = if !is_transposed && major * 10 + minor >= 2 { 8 } else { 4 };
        Ok(Weights { file: Some((path, bytes)), used: VERSION_BYTES + seen_bytes, is_transposed })
    }

    /// The next tensor. Seeded values lie within `spread` of `centre`.
    pub fn take(
        &mut self,
        graph: &mut Graph,
        shape: &[i64],
        centre: f32,
        spread: f32,
    ) -> Result<View> {
        let start = self.used;
        self.used += check_shape(shape)? as usize * DType::F32.bytes();
        let data = match &self.file {
            Some((_, bytes)) if self.used <= bytes.len() => bytes.slice(start..self.used),
            // Reading goes on, so that `finish` can say how long the file should be.
            Some(_) => return View::scalar(0.0, DType::F32).broadcast(shape),
            None => {
                ensure!(
                    self.used <= MAX_SEEDED_BYTES,
                    "the model has over {MAX_SEEDED_BYTES} bytes of weights"
                );
                let mut data = Vec::with_capacity(self.used - start);
                for position in (start..self.used).step_by(DType::F32.bytes()) {
                    data.extend((centre + spread * noise(position as u64)).to_le_bytes());
                }
                data.into()
            }
        };
        graph.constant(Array { dtype: DType::F32, shape: shape.to_vec(), data })
    }

    /// Checks that the layers have used exactly the file.
    pub fn finish(self) -> Result<()> {
        let Some((path, bytes)) = &self.file else { return Ok(()) };
        let (path, found, needed) = (path.display(), bytes.len(), self.used);
        ensure!(
            found == needed,
            "its layers need {needed} bytes of weights, but {path} has {found}"
        );
        Ok(())
    }
}

/// A number in `-1..1` that depends on the position alone.
fn noise(position: u64) -> f32 {
    let mixed = position.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed >> 32) as i32 as f32 / 2f32.powi(31)
}
