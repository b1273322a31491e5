//! Hash functions for words and features. The weights file depends on their exact values.

/// FNV-1a of the lowercase form of `word`, with typographic apostrophes normalised.
pub fn hash_word(word: &str) -> u64 {
    word.chars().flat_map(char::to_lowercase).fold(0xcbf2_9ce4_8422_2325, |hash, character| {
        let character = if character == '’' { '\'' } else { character };
        (hash ^ u64::from(character)).wrapping_mul(0x0100_0000_01b3)
    })
}

/// Order-dependent combination of two hashes.
pub fn combine_hashes(first: u64, second: u64) -> u64 {
    let mixed = (first.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23) ^ second)
        .wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed ^ (mixed >> 31)
}
