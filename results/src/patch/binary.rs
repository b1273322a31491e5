//! Git's binary patches: the full content, compressed with zlib and encoded in base 85.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::bufread::ZlibEncoder;

const BASE85_DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line of N bytes starts with the letter at index N - 1.
const LINE_LENGTH_CODES: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// Writes a binary patch. The old content follows the new content, for `git apply --reverse`.
pub(super) fn write_binary_patch(
    output: &mut impl Write,
    [old, new]: &[Vec<u8>; 2],
) -> io::Result<()> {
    writeln!(output, "GIT binary patch")?;
    write_literal(output, new)?;
    write_literal(output, old)
}

fn write_literal(output: &mut impl Write, content: &[u8]) -> io::Result<()> {
    let mut deflated_bytes = Vec::new();
    ZlibEncoder::new(content, Compression::fast()).read_to_end(&mut deflated_bytes)?;
    writeln!(output, "literal {}", content.len())?;
    for line in deflated_bytes.chunks(LINE_LENGTH_CODES.len()) {
        output.write_all(&[LINE_LENGTH_CODES[line.len() - 1]])?;
        for group in line.chunks(4) {
            output.write_all(&encode_base85(group))?;
        }
        writeln!(output)?;
    }
    writeln!(output)
}

fn encode_base85(group: &[u8]) -> [u8; 5] {
    let mut padded_group = [0; 4];
    padded_group[..group.len()].copy_from_slice(group);
    let value = u32::from_be_bytes(padded_group);
    [4, 3, 2, 1, 0].map(|exponent| BASE85_DIGITS[(value / 85_u32.pow(exponent) % 85) as usize])
}
