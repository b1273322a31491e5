//! Mutates seed inputs without coverage feedback, for a build without libFuzzer.

const MAX_INPUT_BYTES: usize = 64 << 10;
const MAX_RANGE_BYTES: usize = 64;
/// Values at the limits of lengths, numbers and encodings.
const BOUNDARY_VALUES: [&[u8]; 10] = [
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
    b"18446744073709551615",
    b"4294967295",
    b"-9223372036854775808",
    b"\r\n",
    b"\x1b[",
    "İ".as_bytes(),
    "日。".as_bytes(),
];

/// Returns one of `seeds` with one to four random edits.
pub fn generate_input(seeds: &[Vec<u8>], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut input = random.choice(seeds).cloned().unwrap_or_default();
    input.truncate(MAX_INPUT_BYTES);
    for _ in 0..random.u8(1..=4) {
        let start = random.usize(..=input.len());
        let end = input.len().min(start + random.usize(..MAX_RANGE_BYTES));
        let value = random.choice(BOUNDARY_VALUES).unwrap();
        let (range, replacement) = match random.u8(..5) {
            0 => (start..end, Vec::new()),
            1 => (start..start, input[start..end].repeat(random.usize(1..4))),
            2 => (start..start, value.to_vec()),
            3 => (start..input.len().min(start + value.len()), value.to_vec()),
            _ => (start..input.len().min(start + 1), vec![random.u8(..)]),
        };
        input.splice(range, replacement);
    }
    input
}
