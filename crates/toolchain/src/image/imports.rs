//! The functions outside an image that its code may call.

use std::ffi::c_void;
use std::sync::LazyLock;

use half::f16;
use libloading::Library;

/// The address of a function of the math library, the C library or the compiler's runtime.
pub fn resolve(name: &str) -> Option<usize> {
    // SAFETY: it is the system's own library. Its handle also reaches the C library.
    static MATH: LazyLock<Option<Library>> =
        LazyLock::new(|| unsafe { Library::new("libm.so.6") }.ok());
    let address = match name {
        "__extendhfsf2" => half_to_float as *const c_void,
        "__extendhfdf2" => half_to_double as *const c_void,
        "__truncsfhf2" => float_to_half as *const c_void,
        "__truncdfhf2" => double_to_half as *const c_void,
        // SAFETY: only the address is taken.
        _ => *unsafe { MATH.as_ref()?.get::<*const c_void>(name) }.ok()?,
    };
    Some(address.expose_provenance())
}

// A half travels in the low bits of a float's register.

extern "C" fn half_to_float(half: f32) -> f32 {
    f16::from_bits(half.to_bits() as u16).to_f32()
}

extern "C" fn half_to_double(half: f32) -> f64 {
    f64::from(half_to_float(half))
}

extern "C" fn float_to_half(value: f32) -> f32 {
    f32::from_bits(f16::from_f32(value).to_bits().into())
}

extern "C" fn double_to_half(value: f64) -> f32 {
    f32::from_bits(f16::from_f64(value).to_bits().into())
}

/// Arm's instruction cache does not follow stores by itself.
pub fn flush_instructions(code: &[u8]) {
    unsafe extern "C" {
        fn __clear_cache(start: *const u8, end: *const u8);
    }
    if cfg!(target_arch = "aarch64") {
        let range = code.as_ptr_range();
        // SAFETY: the range is mapped.
        unsafe { __clear_cache(range.start, range.end) };
    }
}
