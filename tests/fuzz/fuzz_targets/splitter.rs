#![no_main]

#[allow(dead_code)]
#[path = "../../offline/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|text: &str| invariants::splitter(text));
