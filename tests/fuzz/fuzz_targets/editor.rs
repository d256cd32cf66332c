#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| webhook_gate::invariants::editor(text));
