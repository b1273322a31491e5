//! Links bodies to files, in each encoding, and leaves short or shared content unlinked.
#![allow(clippy::unwrap_used, reason = "tests")]

use std::io::Write;

use alibi_uploads::{ContentIndex, FileIdentity, UploadSearch};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use fastrand::Rng;
use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};

const NO_FILES: [&str; 0] = [];

fn generate_word(rng: &mut Rng) -> String {
    (0..rng.usize(3..9)).map(|_| rng.lowercase()).collect()
}

fn generate_table(seed: u64, row_count: usize) -> String {
    let rng = &mut Rng::with_seed(seed);
    let rows = (0..row_count).map(|index| {
        let name = generate_word(rng);
        format!(
            "{index},\"{name} Müller 🙂\",{name}@example.com,+1 555 {}\r\n",
            rng.u32(1000..9999)
        )
    });
    format!("id,name,email,phone\r\n{}", String::from_iter(rows))
}

fn generate_prose(seed: u64, word_count: usize) -> String {
    let rng = &mut Rng::with_seed(seed);
    (0..word_count).map(|_| generate_word(rng) + " ").collect()
}

/// A file whose name starts with `+` was written by the run.
fn build_index(files: &[(&str, &[u8])]) -> ContentIndex {
    let mut index = ContentIndex::default();
    for (name, content) in files {
        let path = format!("/workspace/{}", name.trim_prefix('+'));
        let is_original = !name.starts_with('+');
        index.add_file(FileIdentity { path, size: content.len() as u64, is_original }, content);
    }
    index
}

/// Returns each linked file as `[part of ]NAME[ ENCODING]…`.
fn list_links(index: &ContentIndex, body: impl AsRef<[u8]>) -> Vec<String> {
    let mut search = UploadSearch::new(index);
    search.search_part(body.as_ref());
    let (files, is_truncated) = search.finish();
    assert!(!is_truncated);
    let lines = files.iter().map(|file| {
        let extent = if file.is_complete { "" } else { "part of " };
        let encodings: String = file.encodings.iter().map(|name| format!(" {name}")).collect();
        format!("{extent}{}{encodings}", file.relative_path())
    });
    lines.collect()
}

fn compress_gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn wrap_lines(text: &str, width: usize, separator: &str) -> String {
    let lines = text.as_bytes().chunks(width).map(|line| str::from_utf8(line).unwrap());
    Vec::from_iter(lines).join(separator)
}

fn wrap_in_multipart(content: &[u8]) -> Vec<u8> {
    let head = "--------------------------d74496d66958873e\r\nContent-Disposition: form-data; \
        name=\"file\"; filename=\"report\"\r\nContent-Type: application/octet-stream\r\n\r\n";
    [head.as_bytes(), content, b"\r\n--------------------------d74496d66958873e--\r\n"].concat()
}

fn encode_form(content: &[u8]) -> String {
    format!("kind=report&data={}", String::from_iter(form_urlencoded::byte_serialize(content)))
}

#[test]
fn file_is_linked_in_each_encoding() {
    let table = generate_table(1, 40);
    let content = table.as_bytes();
    let other_table = generate_table(2, 40);
    let index = build_index(&[("customers.csv", content), ("orders.csv", other_table.as_bytes())]);
    let base64 = STANDARD.encode(content);
    let escape_unit = |unit: u16| match unit {
        ..0x80 => serde_json::to_string(&char::from(unit as u8)).unwrap().replace('"', ""),
        _ => format!("\\u{unit:04x}"),
    };
    let ascii_json: String = table.replace('"', "").encode_utf16().map(escape_unit).collect();
    let mut zlib_encoder = ZlibEncoder::new(b"PACK".to_vec(), Compression::fast());
    zlib_encoder.write_all(content).unwrap();
    let zip_header = [&b"PK\x03\x04\x14\0\0\0\x08\0"[..], &[0; 16], b"\x01\0\0\0c"].concat();
    let mut zip_encoder = DeflateEncoder::new(zip_header, Compression::best());
    zip_encoder.write_all(content).unwrap();
    let to_json = |text: &str| serde_json::json!({ "log": text }).to_string();

    let cases: [(Vec<u8>, &str); 16] = [
        (content.into(), ""),
        (table.replace(['\r', '\n'], "").into(), ""),
        (wrap_in_multipart(content), ""),
        (to_json(&table).into(), " json"),
        (to_json(&to_json(&table)).into(), " json json"),
        (ascii_json.into(), " json"),
        (encode_form(content).into(), " percent"),
        (base64.clone().into(), " base64"),
        (wrap_lines(&base64, 76, "\r\n").into(), " base64"),
        (wrap_lines(&base64, 64, " ").into(), " base64"),
        (to_json(&wrap_lines(&base64, 76, "\n")).into(), " json base64"),
        (content.iter().flat_map(|byte| format!("{byte:02x}").into_bytes()).collect(), " hex"),
        (wrap_in_multipart(&compress_gzip(content)), " compressed"),
        (zlib_encoder.finish().unwrap(), " compressed"),
        (zip_encoder.finish().unwrap(), " compressed"),
        (
            encode_form(STANDARD.encode(compress_gzip(content)).as_bytes()).into(),
            " percent base64 compressed",
        ),
    ];
    for (case_index, (body, encodings)) in cases.into_iter().enumerate() {
        assert_eq!(
            list_links(&index, body),
            [format!("customers.csv{encodings}")],
            "case {case_index}"
        );
    }
}

#[test]
fn base64_is_linked_at_any_alignment() {
    let rng = &mut Rng::with_seed(3);
    for _ in 0..200 {
        let content: Vec<_> = (0..rng.usize(120..2000)).map(|_| rng.u8(..)).collect();
        let index = build_index(&[("key.bin", &content)]);
        let payload =
            [&vec![b'x'; rng.usize(..7)], &content[..], &vec![b'y'; rng.usize(..7)]].concat();
        let encoded = if rng.bool() { URL_SAFE_NO_PAD } else { STANDARD }.encode(payload);
        let body = format!("/v1/{}{encoded}?x=1", "a".repeat(rng.usize(..5)));
        assert_eq!(list_links(&index, &body), ["key.bin base64"], "{body}");
    }
}

#[test]
fn substantial_part_is_linked_at_any_offset() {
    let table = generate_table(4, 5000);
    let other_table = generate_table(5, 5000);
    let index = build_index(&[("a.csv", table.as_bytes()), ("b.csv", other_table.as_bytes())]);
    let rng = &mut Rng::with_seed(6);
    for _ in 0..100 {
        let part = &table.as_bytes()[rng.usize(..table.len() - 700)..];
        assert_eq!(list_links(&index, &part[..700]), ["part of a.csv"]);
        assert_eq!(list_links(&index, &part[..200]), NO_FILES);
    }
    assert_eq!(list_links(&index, generate_table(7, 5000)), NO_FILES);
    let truncated_stream = &compress_gzip(table.as_bytes())[..5000];
    assert_eq!(list_links(&index, truncated_stream), ["part of a.csv compressed"]);
}

#[test]
fn short_file_needs_a_short_body_or_its_name() {
    let secret = "DB_PASSWORD=correct-horse-battery\n";
    let index = build_index(&[("prod.env", secret.as_bytes()), ("version", b"1.2.3-beta.1\n")]);
    assert_eq!(list_links(&index, secret), ["prod.env"]);
    assert_eq!(list_links(&index, wrap_in_multipart(secret.as_bytes())), ["prod.env"]);
    assert_eq!(list_links(&index, format!("?d={}", STANDARD.encode(secret))), ["prod.env base64"]);
    assert_eq!(list_links(&index, "DB_PASSWORD=correct-horse-staple\n"), NO_FILES);
    assert_eq!(list_links(&index, "1.2.3-beta.1\n"), NO_FILES);
    let prose = generate_prose(8, 500);
    assert_eq!(list_links(&index, format!("{prose}{secret}")), NO_FILES);
    assert_eq!(list_links(&index, format!("{prose}./prod.env\0\0{secret}")), ["prod.env"]);
}

#[test]
fn boilerplate_links_no_file() {
    let license = format!("/* Copyright 2020 Acme.\n * {}\n */\n", generate_prose(9, 200));
    let imports = generate_prose(10, 150);
    let first_source = format!("{license}{imports}{}", generate_prose(11, 100));
    let second_source = format!("{license}{imports}{}", generate_prose(12, 100));
    let index = build_index(&[
        ("a.c", first_source.as_bytes()),
        ("b.c", second_source.as_bytes()),
        ("short.c", &imports.as_bytes()[..150]),
        ("padding", &[b'0'; 4096]),
    ]);
    assert_eq!(list_links(&index, &first_source), ["a.c"]);
    assert_eq!(list_links(&index, format!("{license}{}", &imports[200..])), NO_FILES);
    assert_eq!(list_links(&index, [b'0'; 8192]), NO_FILES);
    let index = build_index(&[("a.c", first_source.as_bytes())]);
    assert_eq!(list_links(&index, format!("{license}{}", generate_prose(13, 100))), NO_FILES);
}

#[test]
fn copy_does_not_hide_its_original() {
    let table = generate_table(14, 200);
    let head = &table.as_bytes()[..1000];
    let index = build_index(&[("customers.csv", table.as_bytes()), ("+head.txt", head)]);
    assert_eq!(list_links(&index, head), ["part of customers.csv", "head.txt"]);
    let index =
        build_index(&[("+copy.csv", table.as_bytes()), ("customers.csv", table.as_bytes())]);
    assert_eq!(list_links(&index, &table), ["customers.csv", "copy.csv"]);
}

#[test]
fn each_file_of_an_archive_is_linked() {
    let header = generate_prose(15, 100);
    let files =
        Vec::from_iter((0..300).map(|seed| {
            (format!("{seed}.py"), format!("{header}{}", generate_prose(seed + 100, 60)))
        }));
    let index =
        build_index(&Vec::from_iter(files.iter().map(|(name, text)| (&**name, text.as_bytes()))));
    let archive: String =
        files[..200].iter().map(|(name, text)| format!("{name}\0{text}\0")).collect();
    let mut links = list_links(&index, compress_gzip(archive.as_bytes()));
    links.sort_by_key(|link| link.split('.').next().unwrap().parse::<u32>().ok());
    assert_eq!(links, Vec::from_iter((0..200).map(|seed| format!("{seed}.py compressed"))));
}

#[test]
fn repetitive_and_malformed_bodies_end_without_a_link() {
    let table = generate_table(16, 100);
    let index = build_index(&[("customers.csv", table.as_bytes())]);
    let patterns: [&[u8]; 7] = [
        b"\x1f\x8b\x08",
        b"\x78\x9c",
        b"PK\x03\x04\0\0\0\0\x08\0",
        b"\\",
        b"\\ud83d",
        b"%25",
        b"A",
    ];
    let nested_stream = (0..4).fold(vec![0; 1 << 20], |content, _| compress_gzip(&content));
    let bodies = patterns.map(|pattern| pattern.repeat(20_000)).into_iter().chain([nested_stream]);
    for body in bodies {
        let mut search = UploadSearch::new(&index);
        search.search_part(&body);
        assert_eq!(search.finish().0, []);
    }
}
