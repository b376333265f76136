#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| a2ad::fuzzing::agent_line(input));
