//! The weights of the linear model.
//!
//! A weights file is a sequence of 5-byte records, sorted by feature: the feature's hash as a
//! big-endian `u32`, then its weight as an `i8`. It is searched directly, with no loading step.

/// The stored value of a weight of 1.
pub const WEIGHT_SCALE: f32 = 64.0;

#[derive(Clone, Copy, Debug)]
pub struct Model<'a> {
    records: &'a [[u8; 5]],
}

impl<'a> Model<'a> {
    /// The weights that `cargo run --example classifier train` wrote.
    pub const BUILT_IN: Model<'static> =
        Model::from_bytes(include_bytes!("../../data/weights.bin"));

    pub const fn from_bytes(bytes: &'a [u8]) -> Self {
        Self { records: bytes.as_chunks().0 }
    }

    /// Returns the log-odds of a candidate with these `features`.
    pub fn compute_score(&self, features: &[u32]) -> f32 {
        let sum: i32 = features.iter().filter_map(|&feature| self.find_weight(feature)).sum();
        sum as f32 / WEIGHT_SCALE
    }

    fn find_weight(&self, feature: u32) -> Option<i32> {
        let get_feature = |&[a, b, c, d, _]: &[u8; 5]| u32::from_be_bytes([a, b, c, d]);
        let index = self.records.binary_search_by_key(&feature, get_feature).ok()?;
        Some(self.records[index][4].cast_signed().into())
    }
}

/// Serialises `weights`, pairs of a feature and its weight, for [`Model::from_bytes`].
pub fn encode_weights(mut weights: Vec<(u32, f32)>) -> Vec<u8> {
    weights.sort_unstable_by_key(|&(feature, _)| feature);
    let mut bytes = Vec::new();
    for (feature, weight) in weights {
        bytes.extend(feature.to_be_bytes());
        bytes.push(((weight * WEIGHT_SCALE).round() as i8).cast_unsigned());
    }
    bytes
}
