//! Orders package versions as deb-version(7) specifies.

use std::cmp::Ordering;

pub fn compare_versions(left: &str, right: &str) -> Ordering {
    let pairs = split_version(left).into_iter().zip(split_version(right));
    pairs.fold(Ordering::Equal, |order, (left, right)| order.then(compare_parts(left, right)))
}

/// Returns the epoch, the upstream version and the Debian revision.
fn split_version(version: &str) -> [&str; 3] {
    let (epoch, rest) = version.split_once(':').unwrap_or(("", version));
    let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, ""));
    [epoch, upstream, revision]
}

fn compare_parts(mut left: &str, mut right: &str) -> Ordering {
    let mut order = Ordering::Equal;
    while order.is_eq() && !(left.is_empty() && right.is_empty()) {
        order = take_segment(&mut left).cmp(&take_segment(&mut right));
    }
    order
}

/// Removes the leading non-digits and the number after them from `part`, and returns their sort key.
fn take_segment(part: &mut &str) -> (Vec<i32>, u128) {
    let rest = part.trim_start_matches(|character: char| !character.is_ascii_digit());
    let text = &part[..part.len() - rest.len()];
    *part = rest.trim_start_matches(|character: char| character.is_ascii_digit());
    let number = rest[..rest.len() - part.len()].parse().unwrap_or(0);
    // A tilde sorts before the end of the text, and letters before the other characters.
    let weights = text.bytes().map(|byte| match byte {
        b'~' => -1,
        _ if byte.is_ascii_alphabetic() => i32::from(byte),
        _ => i32::from(byte) + 256,
    });
    (weights.chain([0]).collect(), number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_order_matches_dpkg() {
        let ascending = [
            "6.12.96-1",
            "6.12.124-1~deb12u1",
            "6.12.124-1",
            "6.12.124-1a",
            "6.12.124-1+b1",
            "6.12.124-2",
            "7.3~rc7-1~exp1",
            "7.3-1",
            "7.3.4-1~bpo13+1",
            "7.3.11-1~bpo13+1",
            "1:1.0",
        ];
        for (left_index, left) in ascending.iter().enumerate() {
            for (right_index, right) in ascending.iter().enumerate() {
                let expected = left_index.cmp(&right_index);
                assert_eq!(compare_versions(left, right), expected, "{left} and {right}");
            }
        }
    }
}
