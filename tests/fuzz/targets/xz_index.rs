#![no_main]

libfuzzer_sys::fuzz_target!(|input: (Vec<checks::Stream>, Vec<checks::Edit>, &[u8])| {
    checks::xz_built(&input.0, &input.1);
    checks::xz(input.2);
});
