//! Finds and inflates the gzip, zlib and zip streams anywhere in a body. These decoders are written
//! in Rust, so they can run on a sandbox's bytes in the process that has the credentials.

use std::io::Read;

use flate2::bufread::{DeflateDecoder, GzDecoder, ZlibDecoder};

/// Each attempt initializes a decoder, so a body has at most one for this number of its bytes.
const BYTES_PER_ATTEMPT: usize = 64;
const MIN_ATTEMPT_COUNT: usize = 16;
/// A corrupt stream that ends earlier had a signature by chance, and may overlap a real one.
const MIN_CORRUPT_STREAM_BYTES: usize = 1024;
const ZIP_HEADER_BYTES: usize = 30;

enum StreamFormat {
    Gzip,
    Zlib,
    /// A zip member, whose data follows a header of this size.
    Zip {
        header_bytes: usize,
    },
}

fn detect_format(bytes: &[u8]) -> Option<StreamFormat> {
    match bytes {
        [0x1f, 0x8b, 8, ..] => Some(StreamFormat::Gzip),
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => Some(StreamFormat::Zlib),
        [b'P', b'K', 3, 4, _, _, _, _, 8, 0, ..] => {
            let [.., name_low, name_high, extra_low, extra_high] =
                *bytes.first_chunk::<ZIP_HEADER_BYTES>()?;
            let name_bytes = usize::from(u16::from_le_bytes([name_low, name_high]));
            let extra_bytes = usize::from(u16::from_le_bytes([extra_low, extra_high]));
            Some(StreamFormat::Zip { header_bytes: ZIP_HEADER_BYTES + name_bytes + extra_bytes })
        }
        _ => None,
    }
}

/// Returns the concatenated content of the streams in `body`, up to `max_bytes`, and whether no
/// limit was reached. A truncated stream yields the content before its end.
pub fn decompress_streams(body: &[u8], max_bytes: usize) -> (Vec<u8>, bool) {
    let mut content = Vec::new();
    let mut remaining_attempt_count = MIN_ATTEMPT_COUNT + body.len() / BYTES_PER_ATTEMPT;
    let mut stream_end = 0;
    for offset in memchr::memchr3_iter(0x1f, 0x78, b'P', body) {
        let mut input = &body[offset..];
        let Some(format) = detect_format(input).filter(|_| offset >= stream_end) else { continue };
        if remaining_attempt_count == 0 {
            return (content, false);
        }
        remaining_attempt_count -= 1;
        let content_start = content.len();
        let decoder: Box<dyn Read> = match format {
            StreamFormat::Gzip => Box::new(GzDecoder::new(&mut input)),
            StreamFormat::Zlib => Box::new(ZlibDecoder::new(&mut input)),
            StreamFormat::Zip { header_bytes } => {
                let Some((header, data)) = input.split_at_checked(header_bytes) else { continue };
                // The header has the member's name, which the selection of short files needs.
                content.extend(&header[..header_bytes.min(MIN_CORRUPT_STREAM_BYTES)]);
                input = data;
                Box::new(DeflateDecoder::new(&mut input))
            }
        };
        let remaining_bytes = max_bytes.saturating_sub(content.len());
        let result = decoder.take(remaining_bytes as u64).read_to_end(&mut content);
        if content.len() >= max_bytes {
            return (content, false);
        }
        let input_end = body.len() - input.len();
        let input_bytes = input_end - offset;
        if result.is_ok()
            || input_bytes >= MIN_CORRUPT_STREAM_BYTES
            || content.len() - content_start >= MIN_CORRUPT_STREAM_BYTES
            || input.is_empty()
        {
            stream_end = input_end;
        } else {
            content.truncate(content_start);
        }
    }
    (content, true)
}
