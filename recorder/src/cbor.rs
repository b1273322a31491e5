//! Skips CBOR items. A seek skips thousands of events, and minicbor's `skip` is slower because it
//! validates each text string as UTF-8.

pub const MAJOR_TYPE_UNSIGNED: u8 = 0;
pub const MAJOR_TYPE_BYTES: u8 = 2;
pub const MAJOR_TYPE_TEXT: u8 = 3;
pub const MAJOR_TYPE_ARRAY: u8 = 4;
const MAJOR_TYPE_MAP: u8 = 5;
const MAJOR_TYPE_TAG: u8 = 6;

/// Returns the position after the `item_count` items at `position`, or `None` if they are truncated
/// or one has indefinite length.
pub fn skip_items(bytes: &[u8], mut position: usize, mut item_count: usize) -> Option<usize> {
    while item_count > 0 {
        let (major_type, argument) = read_item_head(bytes, &mut position)?;
        item_count -= 1;
        match major_type {
            MAJOR_TYPE_BYTES | MAJOR_TYPE_TEXT => position = position.checked_add(argument)?,
            MAJOR_TYPE_ARRAY => item_count = item_count.checked_add(argument)?,
            MAJOR_TYPE_MAP => item_count = item_count.checked_add(argument.checked_mul(2)?)?,
            MAJOR_TYPE_TAG => item_count += 1,
            _ => {}
        }
    }
    (position <= bytes.len()).then_some(position)
}

/// Returns the major type and argument of the item at `position`, and advances `position` past
/// them.
#[inline]
pub fn read_item_head(bytes: &[u8], position: &mut usize) -> Option<(u8, usize)> {
    let initial_byte = *bytes.get(*position)?;
    *position += 1;
    let argument = match initial_byte & 0x1f {
        immediate @ ..24 => immediate.into(),
        width_code @ 24..28 => {
            let argument_bytes = bytes.get(*position..*position + (1 << (width_code - 24)))?;
            *position += argument_bytes.len();
            argument_bytes.iter().fold(0, |value, byte| value << 8 | usize::from(*byte))
        }
        _ => return None,
    };
    Some((initial_byte >> 5, argument))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use minicbor::bytes::ByteVec;
    use minicbor::data::Tagged;
    use proptest::prelude::*;

    use super::*;

    type NestedValue = (i64, Option<f64>, Vec<(u16, String)>, BTreeMap<u32, Vec<bool>>);

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn skip_items_returns_the_encoded_length(value: NestedValue, bytes: Vec<u8>, truncation: prop::sample::Index) {
            let first_item = minicbor::to_vec(value)?;
            let second_item = minicbor::to_vec(Tagged::<7, _>::new(ByteVec::from(bytes)))?;
            let encoded_bytes = [first_item.clone(), second_item].concat();
            prop_assert_eq!(skip_items(&encoded_bytes, 0, 1), Some(first_item.len()));
            prop_assert_eq!(skip_items(&encoded_bytes, 0, 2), Some(encoded_bytes.len()));
            prop_assert_eq!(skip_items(&encoded_bytes[..truncation.index(encoded_bytes.len())], 0, 2), None);
        }
    }

    #[test]
    fn out_of_bounds_lengths_are_rejected() {
        for major_type in [MAJOR_TYPE_BYTES, MAJOR_TYPE_TEXT, MAJOR_TYPE_ARRAY, MAJOR_TYPE_MAP] {
            let oversized_head = [&[major_type << 5 | 27][..], &[0xff; 8]].concat();
            assert_eq!(skip_items(&oversized_head, 0, 3), None);
        }
    }
}
