//! The header of every state file.

#![no_main]

use weirmark_core::{Bytes, ErrorKind};
use weirmark_storage::envelope::{open, seal};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match open("splits", Bytes::copy_from_slice(input), "here") {
        Ok(payload) => {
            // A later release may add fields at the end of the header, and nothing else may differ.
            let sealed = seal("splits", &payload);
            let (header, body) = sealed.split_at(sealed.len() - payload.len() - 1);
            let added = (input.strip_prefix(header)).and_then(|rest| rest.strip_suffix(body));
            let added = added.expect("the same header and payload");
            assert!(added.is_empty() || added.starts_with(b" ") && !added.contains(&b'\n'));
        }
        Err(error) => assert_eq!(error.kind(), ErrorKind::Damaged),
    }

    let sealed = seal("splits", input);
    assert_eq!(
        open("splits", sealed.clone(), "here").expect("our own file"),
        input
    );
    assert!(open("split", sealed.clone(), "here").is_err());
    let at = crc32fast::hash(input) as usize;
    let mut flipped = sealed.to_vec();
    flipped[at / 8 % sealed.len()] ^= 1 << (at % 8);
    assert!(open("splits", flipped.into(), "here").is_err());
    assert!(open("splits", sealed.slice(..at % sealed.len()), "here").is_err());
});
