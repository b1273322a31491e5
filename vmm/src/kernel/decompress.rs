//! Extracts the ELF file from a compressed kernel or module.

use std::io::{self, Read};

/// Several times the size of a distribution's kernel. It bounds the output of a decompression bomb.
pub const MAX_KERNEL_BYTES: u64 = 1 << 30;
const ELF_MAGIC: &[u8] = b"\x7fELF";

/// `bytes` is an ELF file, a compressed ELF file or a bzImage.
pub fn extract_elf(bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    if bytes.starts_with(ELF_MAGIC) {
        return Ok(bytes);
    }
    let compressed_bytes = find_bzimage_payload(&bytes).unwrap_or(&bytes);
    let decoder: Box<dyn Read> = match compressed_bytes {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::GzDecoder::new(compressed_bytes)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Box::new(liblzma::read::XzDecoder::new(compressed_bytes))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Box::new(zstd::Decoder::new(compressed_bytes)?.single_frame())
        }
        // The legacy LZ4 frame has no end marker, so the trailing size field is removed first.
        [0x02, 0x21, 0x4c, 0x18, .., _, _, _, _] => Box::new(lz4_flex::frame::FrameDecoder::new(
            &compressed_bytes[..compressed_bytes.len() - 4],
        )),
        _ => {
            return Err(io::Error::other(
                "the file is not an ELF file, either uncompressed or in gzip, lz4, xz or zstd format",
            ));
        }
    };
    let mut elf = Vec::new();
    decoder.take(MAX_KERNEL_BYTES).read_to_end(&mut elf)?;
    if !elf.starts_with(ELF_MAGIC) {
        return Err(io::Error::other("the decompressed data is not an ELF file"));
    }
    Ok(elf)
}

/// The offsets are defined in the kernel's Documentation/arch/x86/boot.rst.
fn find_bzimage_payload(image: &[u8]) -> Option<&[u8]> {
    let read_u32 =
        |offset: usize| Some(u32::from_le_bytes(*image.get(offset..)?.first_chunk()?) as usize);
    if image.get(0x202..0x206)? != b"HdrS" {
        return None;
    }
    let setup_sector_count = match image[0x1f1] {
        0 => 4,
        sector_count => usize::from(sector_count),
    };
    image.get((setup_sector_count + 1) * 512 + read_u32(0x248)?..)?.get(..read_u32(0x24c)?)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const TEST_ELF: &[u8] = b"\x7fELF and the rest";

    /// The kernel's build appends the uncompressed size to the payload, except for gzip.
    fn build_bzimage(payload: &[u8]) -> Vec<u8> {
        let mut image = vec![0; 1024 + 7];
        image[0x1f1] = 1;
        image[0x202..0x206].copy_from_slice(b"HdrS");
        image[0x248] = 7;
        image[0x24c..0x250].copy_from_slice(&(payload.len() as u32 + 4).to_le_bytes());
        [&image, payload, &[18, 0, 0, 0], b"trailer"].concat()
    }

    #[test]
    fn gzip_xz_and_zstd_images_are_decompressed() {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        gzip.write_all(TEST_ELF).unwrap();
        let xz = liblzma::encode_all(TEST_ELF, 1).unwrap();
        for compressed_bytes in [gzip.finish().unwrap(), xz, zstd::encode_all(TEST_ELF, 1).unwrap()]
        {
            assert_eq!(extract_elf(build_bzimage(&compressed_bytes)).unwrap(), TEST_ELF);
            assert_eq!(extract_elf(compressed_bytes).unwrap(), TEST_ELF);
        }
    }

    #[test]
    fn legacy_lz4_frame_of_debian_12_is_decompressed() {
        let block = lz4_flex::block::compress(TEST_ELF);
        let block_size = (block.len() as u32).to_le_bytes();
        let frame = [&[0x02, 0x21, 0x4c, 0x18], &block_size, &block[..]].concat();
        assert_eq!(extract_elf(build_bzimage(&frame)).unwrap(), TEST_ELF);
    }

    #[test]
    fn truncated_image_is_rejected() {
        let image = build_bzimage(&zstd::encode_all(TEST_ELF, 1).unwrap());
        for length in 0..image.len() - b"trailer".len() {
            assert!(extract_elf(image[..length].to_vec()).is_err(), "truncated to {length} bytes");
        }
    }
}
